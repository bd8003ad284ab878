// Reductions of one element whose result is the same in any order and under any rounding of the partial results,
// so that a check can demand the exact bits from every algorithm and for any number of ranks.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "tools/perf/types.hpp"

namespace comm::perf {

using Random = std::mt19937_64;

// Each element is in the low bytes of its word.
struct Example {
    std::vector<uint64_t> inputs;  // one per rank
    uint64_t result = 0;
};

[[nodiscard]] Example make_example(const Type& type, comm_op_t op, int ranks, Random& random);

// A weighted sum stays exact with weights of 1 and -1: the odd ranks negate their inputs, and the weight undoes that.
[[nodiscard]] uint64_t weight_of(const Type& type, int rank);
[[nodiscard]] uint64_t before_weight(const Type& type, int rank, uint64_t element);

}  // namespace comm::perf
