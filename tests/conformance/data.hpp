#pragma once

#include <vector>

#include "tests/reference/arithmetic.hpp"

namespace conformance {

enum class Data {
    exact,    // reduces to the same bits in any order, however often it is rounded
    dense,    // narrow floats whose sum is exact in float32, but not in their own type
    huge,     // floats whose average is exact in any order, but whose sum is often beyond their type
    awkward,  // anything, so that the order of a sum or product shows
};

// A rank's input repeats after this many elements: few, so that the reference is quick, and prime, so that a block in
// the wrong place shows.
constexpr size_t period = 251;

// The first `count` elements of every rank's input, up to one period.
std::vector<reference::Bytes> inputs(Data data, comm_dtype_t dtype, comm_op_t op, size_t ranks, size_t count,
                                     uint64_t seed);

}  // namespace conformance
