#pragma once

#include <comm/comm.h>

#include <cstddef>
#include <span>

namespace comm {

// Thrown when the caller's function fails. It is no Error, which would be blamed on the link in use.
struct CustomReductionFailure {
    int code;
};

// As a Kernel, by the caller's function.
void reduce_custom(const comm_reduction_t& reduction, std::byte* out, std::span<const std::byte* const> operands,
                   size_t count);

}  // namespace comm
