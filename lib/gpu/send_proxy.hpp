#pragma once

#include "lib/gpu/staging_pool.hpp"

namespace comm::gpu {

// Sends bodies that lie on the GPU. The kernel copies ahead into frames, but bytes count as sent only once the link has
// them, so host and GPU calls can follow each other on one link.
class SendProxy {
public:
    SendProxy(const ProxyContext& context, size_t owner)
        : context_(context),
          pinned_reserve_(context.pool.pinned.reserve(owner)),
          gpu_reserve_(context.pool.on_gpu.reserve(owner)) {}

    // As ZeroCopy::send. After a body's first call, each passes what is left of it.
    size_t send(Bytes head, Bytes body, Region* region);
    // Takes back the frames that a network card has finished with.
    void reclaim();
    [[nodiscard]] bool idle() const { return with_nic_.empty(); }

private:
    enum class Path : uint8_t {
        none,      // between bodies
        framed,    // through frames, which the link copies or its NIC reads
        in_place,  // the NIC reads the caller's buffer
    };
    struct Piece {
        Frame frame;
        Bytes unsent;
        Region* region;
        WorkQueue::Ticket filled;
    };

    [[nodiscard]] Path choose(Bytes body, Region* region) const;
    size_t send_open(Bytes head, Bytes body, Region* region);
    void copy_ahead(Bytes body);
    size_t send_frame(Bytes head, Piece& piece);

    const ProxyContext& context_;
    Frames::Reserve pinned_reserve_;
    Frames::Reserve gpu_reserve_;
    Path path_ = Path::none;
    WorkQueue::Ticket written_ = 0;  // all that wrote the body
    size_t ahead_ = 0;               // of the body's unsent bytes, those in `pieces_`
    std::deque<Piece> pieces_;
    std::deque<std::pair<Frame, Ticket>> with_nic_;
};

}  // namespace comm::gpu
