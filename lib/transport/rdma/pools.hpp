#pragma once

#include "lib/memory/mapping.hpp"
#include "lib/transport/rdma/buffer_pool.hpp"
#include "lib/transport/rdma/protocol.hpp"

namespace comm::rdma {

// How a job's pinned memory is shared out. Every device pins the pools once more, and the limit counts each time.
struct MemoryPlan {
    size_t frames;
    size_t send_cells;
    size_t receive_cells;  // of each device

    // For the ports that are not spares, within the memlock limit.
    static MemoryPlan of(std::span<const Port> ports);
};

// The frames and send cells of a job, which all of its peers and communicators share.
struct Pools {
    explicit Pools(const MemoryPlan& chosen)
        : plan(chosen),
          memory(plan.frames * frame_bytes + plan.send_cells * cell_bytes),
          frames(memory.bytes().first(plan.frames * frame_bytes), frame_bytes),
          cells(memory.bytes().subspan(plan.frames * frame_bytes, plan.send_cells * cell_bytes), cell_bytes) {}

    MemoryPlan plan;
    Mapping memory;
    BufferPool frames;
    BufferPool cells;
    Buffer probe = cells.take();  // what probes read and write
};

}  // namespace comm::rdma
