#pragma once

#include <optional>

#include "lib/base/wire.hpp"
#include "lib/gpu/staging_pool.hpp"

namespace comm::gpu {

// Receives bodies for the GPU: brings them to where the kernel can read them, and keeps them there until it has.
class ReceiveProxy {
public:
    ReceiveProxy(const ProxyContext& context, size_t owner)
        : context_(context),
          pinned_reserve_(context.pool.pinned.reserve(owner)),
          gpu_reserve_(context.pool.on_gpu.reserve(owner)) {}

    // As those of ByteStream, but only the kernel may read what `peek` returns, by commands issued before `consume`.
    // The next `wanted` bytes of the stream must be of one body.
    Bytes peek(size_t wanted);
    void consume(size_t bytes);
    size_t receive(MutableBytes into, Region* region);
    // Copies bytes that arrived before their receive was posted.
    void upload(MutableBytes into, Message bytes) { uploads_.push_back({into, std::move(bytes)}); }

    // Gives back the frames that the kernel has read, and moves uploads on.
    void reclaim();
    [[nodiscard]] bool uploading() const { return !uploads_.empty(); }
    [[nodiscard]] bool idle() const { return spent_.empty() && uploads_.empty(); }

private:
    struct Spent {
        Frame frame;
        WorkQueue::Ticket read;
    };
    struct Upload {
        MutableBytes rest;
        Message bytes;
    };

    [[nodiscard]] bool open() const { return !room_.empty() || !ready_.empty(); }
    void open_frame(size_t wanted);
    void fill();
    size_t receive_in_place(MutableBytes into, Region& region);

    const ProxyContext& context_;
    Frames::Reserve pinned_reserve_;
    Frames::Reserve gpu_reserve_;
    Frame frame_;
    Region* region_ = nullptr;  // that holds the frame
    Bytes ready_;
    MutableBytes room_;                          // follows `ready_` in the frame
    std::optional<WorkQueue::Ticket> in_place_;  // after which the NIC may write the caller's buffer
    std::deque<Spent> spent_;
    std::deque<Upload> uploads_;
};

}  // namespace comm::gpu
