#pragma once

#include "collectives/block.hpp"
#include "lib/call/call.hpp"

namespace comm {

// What a schedule runs on.
struct Binding {
    Processor* processor = nullptr;
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
    std::byte* scratch = nullptr;  // null for the executor's own, in host memory
    Region* input_region = nullptr;
    Region* output_region = nullptr;
    Reduction reduction;
    uint64_t digest = 0;
    size_t output_bytes = 0;

    // A schedule writes the input only when the call is in place.
    [[nodiscard]] std::byte* base(Buffer buffer) const {
        return buffer == Buffer::input ? const_cast<std::byte*>(input) : buffer == Buffer::output ? output : scratch;
    }
};

// For a call that runs on a copy of its input, the input is still to be replaced by that.
inline Binding binding_of(const Call& call, uint64_t digest) {
    return {.processor = call.processor,
            .input = call.input.data(),
            .output = call.output.data(),
            .scratch = call.scratch,
            .input_region = call.input_copy ? nullptr : call.input_hold.get(),
            .output_region = call.output_hold.get(),
            .reduction = call.reduction(),
            .digest = digest,
            .output_bytes = call.output.size()};
}

// How far a schedule has been run already, in the order of its steps.
struct Progress {
    size_t steps = 0;
    size_t sent = 0;  // of the next step: bytes of a send, with its header, or slots of a segment step
};

// Thrown when a peer's header differs from this rank's. `theirs` is zero if the link could not tell it.
struct HeaderMismatch {
    int peer;
    StepHeader ours;
    StepHeader theirs;
};

}  // namespace comm
