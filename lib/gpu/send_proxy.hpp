#pragma once

#include "lib/gpu/staging_pool.hpp"

namespace comm::gpu {

// Sends bodies that lie on the GPU. The mover copies ahead into frames, but bytes count as sent only once the link has
// them, so host and GPU calls can follow each other on one link.
class SendProxy {
public:
    SendProxy(const Route& route, size_t owner)
        : route_(route),
          pinned_reserve_(route.dock.pinned.reserve(owner)),
          gpu_reserve_(route.dock.on_gpu.reserve(owner)) {}

    // As Link::send. After a body's first call, each passes what is left of it.
    size_t send(Bytes head, Bytes body, Region* region);
    // Takes back the frames that a peer or a network card has finished with.
    void reclaim();
    [[nodiscard]] bool idle() const { return with_card_.empty() && with_peer_.empty(); }

private:
    enum class Way : uint8_t {
        none,      // between bodies
        framed,    // through frames, which the link copies or its card reads
        in_place,  // the card reads the caller's buffer
        to_offer,  // to a rank of this host, whose call may or may not be on its GPU
        offered,
        shared,  // the peer's GPU reads this one's frames
    };
    struct Piece {
        Frame frame;
        Bytes unsent;
        Region* region;
        WorkQueue::Ticket filled;
    };

    [[nodiscard]] Way choose(Bytes body, Region* region) const;
    size_t send_open(Bytes head, Bytes body, Region* region);
    void negotiate();
    void copy_ahead(Bytes body);
    size_t send_frame(Bytes head, Piece& piece);
    size_t send_note(Piece& piece, bool last);

    const Route& route_;
    Frames::Reserve pinned_reserve_;
    Frames::Reserve gpu_reserve_;
    Way way_ = Way::none;
    WorkQueue::Ticket written_ = 0;  // all that wrote the body
    size_t ahead_ = 0;               // of the body's unsent bytes, those in `pieces_`
    std::deque<Piece> pieces_;
    std::vector<Frame> with_card_;
    std::deque<Frame> with_peer_;
    uint64_t repaid_ = 0;
};

}  // namespace comm::gpu
