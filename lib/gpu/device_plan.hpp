#pragma once

#include "lib/call/call.hpp"
#include "lib/collective/execution_plan.hpp"
#include "lib/gpu/kernel/program.hpp"
#include "lib/gpu/places.hpp"

namespace comm::gpu {

// A collective on GPU buffers, shared out between the kernel's lanes and the host. The lanes take its steps within the
// host, and the host those over the network. Where a step has peers of both kinds, the host takes all.
struct DevicePlan {
    // What the lanes move to and from one peer.
    struct Traffic {
        uint32_t place;
        uint64_t sent;
        uint64_t received;
        uint64_t steps;  // that send
    };

    DevicePlan(const Call& call, ExecutionPlan planned, const Places& places);

    [[nodiscard]] bool has_lanes() const { return !for_lanes.empty(); }
    // Whether the host has a part in it even when all ranks pass GPU buffers.
    [[nodiscard]] bool needs_host() const { return !has_lanes() || network.has_value(); }

    ExecutionPlan whole;  // for when the host runs all of it
    // Its steps between hosts, with a segment step that stands for the lanes in each of their rounds.
    std::optional<ExecutionPlan> network;
    size_t last_network_tick = 0;

    std::vector<uint64_t> for_lanes;  // a kernel::Plan and its arrays
    unsigned lanes = 1;
    uint64_t ticks = 1;
    std::vector<Traffic> traffic;
    size_t scratch_bytes;
};

// As many lanes as are worth it for a message, or for copying a call's bytes to and from frames.
inline unsigned lanes_for(size_t bytes) {
    return static_cast<unsigned>(std::clamp<size_t>(divide_up(bytes, 64 * kib), 1, kernel::most_lanes));
}

// Appends plain structures to a block of words, which keeps them aligned.
template <class Element>
kernel::Array<Element> append(std::vector<uint64_t>& words, const std::vector<Element>& elements) {
    const size_t start = words.size();
    const Bytes bytes = std::as_bytes(std::span(elements));
    if (start * sizeof(uint64_t) + bytes.size() > UINT32_MAX)
        throw Error(COMM_ERR_UNSUPPORTED, "a group's plans for the GPU pass the limit of 4 GiB: end it sooner");
    words.resize(start + divide_up(bytes.size(), sizeof(uint64_t)));
    copy_bytes(std::as_writable_bytes(std::span(words).subspan(start)), bytes);
    return {static_cast<uint32_t>(start * sizeof(uint64_t)), static_cast<uint32_t>(elements.size())};
}

}  // namespace comm::gpu
