// The arithmetic rules, written the slow and obvious way. It shares nothing with the library's kernels.
#pragma once

#include <comm/comm.h>

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace reference {

using Bytes = std::vector<std::byte>;

// The scalars, and the operations on one that the host and the GPU both have.
std::vector<comm_dtype_t> all_types();
std::vector<comm_op_t> operations_on(comm_dtype_t dtype);
// All other reductions: the logical ones, and those of complex numbers and of values with an index.
std::vector<std::pair<comm_dtype_t, comm_op_t>> other_reductions();
bool is_complex(comm_dtype_t dtype);
bool is_indexed(comm_dtype_t dtype);
// The type of a complex number's parts, or of the value that has an index.
comm_dtype_t part_of(comm_dtype_t dtype);
size_t size_of(comm_dtype_t dtype);
bool is_float(comm_dtype_t dtype);
std::string name_of(comm_dtype_t dtype);
std::string name_of(comm_op_t op);

// A scalar is its bits, zero-extended.
uint64_t element(comm_dtype_t dtype, std::span<const std::byte> bytes, size_t index);
void set_element(comm_dtype_t dtype, std::span<std::byte> bytes, size_t index, uint64_t bits);

// Between a floating type's bits and the number that they stand for.
double decode(comm_dtype_t dtype, uint64_t bits);
uint64_t encode(comm_dtype_t dtype, double value);
// The bits of its largest finite number.
uint64_t largest(comm_dtype_t dtype);

// The operands, all of one length, combined in the canonical order. An average is their sum over `divisor`,
// which for finite floats is finite.
Bytes reduce(comm_dtype_t dtype, comm_op_t op, std::span<const Bytes> operands, double divisor);

// Elements of every sort: any bits at all, numbers near one, zeros, subnormals, extremes, infinities and NaNs.
Bytes awkward_elements(comm_dtype_t dtype, size_t count, std::mt19937_64& random);

// Empty if the two are equal, and otherwise the first element that differs.
std::string difference(comm_dtype_t dtype, std::span<const std::byte> got, std::span<const std::byte> expected);

}  // namespace reference
