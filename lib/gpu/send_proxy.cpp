#include "lib/gpu/send_proxy.hpp"

namespace comm::gpu {

size_t SendProxy::send(Bytes head, Bytes body, Region* region) {
    if (body.empty()) return route_.link.send(head, {}, nullptr);
    if (way_ == Way::none) {
        way_ = choose(body, region);
        written_ = route_.dock.mover.ticket();
    }
    const size_t accepted = send_open(head, body, region);
    if (accepted == head.size() + body.size()) way_ = Way::none;
    return accepted;
}

// A small body is not worth the round trip of an offer, and must not wait for its receiver.
SendProxy::Way SendProxy::choose(Bytes body, Region* region) const {
    if (body.size() < Link::smallest_direct) return Way::framed;
    if (!route_.peer_frames.empty()) return Way::to_offer;
    return route_.direct(region) ? Way::in_place : Way::framed;
}

size_t SendProxy::send_open(Bytes head, Bytes body, Region* region) {
    const WorkQueue& mover = route_.dock.mover;
    if (way_ == Way::in_place) return mover.done(written_) ? route_.link.send(head, body, region) : 0;
    if (way_ == Way::to_offer && !head.empty()) return route_.link.send(head, {}, nullptr);
    negotiate();
    if (way_ != Way::framed && way_ != Way::shared) return 0;

    copy_ahead(body);
    if (pieces_.empty() || !mover.done(pieces_.front().filled)) return 0;
    Piece& piece = pieces_.front();
    const size_t before = piece.unsent.size();
    const size_t accepted = way_ == Way::shared ? send_note(piece, before == body.size()) : send_frame(head, piece);
    ahead_ -= before - piece.unsent.size();
    if (piece.unsent.empty()) pieces_.pop_front();
    return accepted;
}

void SendProxy::negotiate() {
    if (way_ == Way::to_offer && route_.link.sideband()->offer()) way_ = Way::offered;
    if (way_ != Way::offered) return;
    if (const std::optional<bool> accepted = route_.link.sideband()->answer()) {
        way_ = *accepted ? Way::shared : Way::framed;
    }
}

void SendProxy::copy_ahead(Bytes body) {
    StagingPool& dock = route_.dock;
    while (ahead_ < body.size() && pieces_.size() + with_peer_.size() < depth) {
        const Bytes rest = body.subspan(ahead_);
        Frame frame;
        Region* region = dock.gpu_region.get();
        if (way_ == Way::shared || route_.direct()) frame = dock.on_gpu.take(gpu_reserve_, rest.size());
        if (way_ == Way::framed && frame.bytes().size() < Link::smallest_direct) {
            frame = dock.pinned.take(pinned_reserve_, rest.size());
            region = frame.bytes().size() < Link::smallest_direct ? nullptr : dock.pinned_region.get();
        }
        if (!frame) return;
        const MutableBytes bytes = frame.bytes();
        dock.mover.copy(bytes.data(), rest.first(bytes.size()));
        route_.link.counters().copied.add(bytes.size());
        ahead_ += bytes.size();
        pieces_.push_back({std::move(frame), bytes, region, dock.mover.ticket()});
    }
}

size_t SendProxy::send_frame(Bytes head, Piece& piece) {
    const size_t accepted = route_.link.send(head, piece.unsent, piece.region);
    piece.unsent = piece.unsent.subspan(accepted - std::min(accepted, head.size()));
    if (piece.unsent.empty() && piece.region != nullptr) with_card_.push_back(std::move(piece.frame));
    return accepted;
}

// A link with a sideband takes a head whole or not at all.
size_t SendProxy::send_note(Piece& piece, bool last) {
    const FrameNote note{static_cast<uint64_t>(piece.unsent.data() - route_.dock.on_gpu.arena().data()),
                         static_cast<uint32_t>(piece.unsent.size()), last ? 1U : 0U};
    if (route_.link.send(bytes_of(note), {}, nullptr) == 0) return 0;
    with_peer_.push_back(std::move(piece.frame));
    return std::exchange(piece.unsent, {}).size();
}

void SendProxy::reclaim() {
    if (!with_card_.empty() && route_.link.settled()) {
        with_card_.clear();
        route_.dock.stirred = true;
    }
    for (; !with_peer_.empty() && repaid_ < route_.link.sideband()->repaid(); ++repaid_) {
        with_peer_.pop_front();
        route_.dock.stirred = true;
    }
}

}  // namespace comm::gpu
