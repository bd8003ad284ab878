#pragma once

#include <optional>

#include "lib/call/call.hpp"

namespace comm::gpu {

// What a kernel multiplies a call's input by as it reads it, in the form that `kernel::Context::weight` takes.
struct Weight {
    // Nothing unless the call is a weighted sum.
    static std::optional<Weight> of(const Call& call) {
        if (!call.input_copy || !call.input_copy->weighted) return std::nullopt;
        const std::byte* const at = call.input_copy->weight_at;
        if (at == nullptr) return Weight{call.input, call.dtype(), call.input_copy->weight, 0};
        return Weight{call.input, call.dtype(), reinterpret_cast<uintptr_t>(at), static_cast<uint8_t>(call.element())};
    }

    Bytes input;
    comm_dtype_t dtype;
    uint64_t word;  // the weight, in its first bytes, or its address
    uint8_t bytes;  // at that address, or 0
};

}  // namespace comm::gpu
