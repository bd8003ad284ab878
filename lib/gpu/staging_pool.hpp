#pragma once

#include "lib/gpu/frames.hpp"
#include "lib/gpu/work_queue.hpp"
#include "lib/transport/link.hpp"

namespace comm::gpu {

// The frames that a send or receive proxy may have in flight, so that the copy of one overlaps the transfer of another.
constexpr size_t proxy_depth = 4;

// What all of a communicator's links share.
struct StagingPool {
    WorkQueue work_queue;
    Frames pinned;
    Frames on_gpu;
    Hold pinned_region;
    Hold gpu_region;          // null unless a network card has proved that it reaches the GPU's frames
    bool progressed = false;  // something has moved that no return value tells of
};

// What the send and receive proxies of one link share.
struct ProxyContext {
    StagingPool& pool;
    Link& link;

    [[nodiscard]] bool reaches(Region& region) const { return link.zero_copy() && link.zero_copy()->reaches(region); }
    // A request is one that a network card can serve by writing to `on_gpu`.
    [[nodiscard]] Ahead look_ahead(Region* on_gpu) const {
        return link.zero_copy() != nullptr && on_gpu != nullptr ? link.zero_copy()->look_ahead(*on_gpu) : Ahead::bytes;
    }
    // Whether the link's network card reads and writes the GPU's frames, or else this buffer on the GPU.
    [[nodiscard]] bool direct() const { return pool.gpu_region && reaches(*pool.gpu_region); }
    [[nodiscard]] bool direct(Region* region) const { return is_on_gpu(region) && direct() && reaches(*region); }
};

}  // namespace comm::gpu
