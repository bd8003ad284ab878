#pragma once

#include <comm/comm.h>

#include <cstddef>
#include <span>

#include "lib/reduce/division.hpp"

namespace comm {

// Combines `count` elements of each operand into `out`, in the canonical order of the operands' positions, by the
// arithmetic rules of docs/api.md. There may be any number of operands from one up, of any alignment, and `out` may be
// exactly one of them.
using Kernel = void (*)(std::byte* out, std::span<const std::byte* const> operands, size_t count, Division division);

// The fastest kernel for this processor, or null if `op` is not defined on `dtype`. Both must be valid.
Kernel find_kernel(comm_dtype_t dtype, comm_op_t op);

}  // namespace comm
