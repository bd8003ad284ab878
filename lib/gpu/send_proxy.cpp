#include "lib/gpu/send_proxy.hpp"

namespace comm::gpu {

size_t SendProxy::send(Bytes head, Bytes body, Region* region) {
    if (body.empty()) return context_.link.stream().send(head, {});
    if (path_ == Path::none) {
        path_ = choose(body, region);
        written_ = context_.pool.work_queue.ticket();
    }
    const size_t accepted = send_open(head, body, region);
    if (accepted == head.size() + body.size()) path_ = Path::none;
    return accepted;
}

// A small body is not worth the round trip of a request, and must not wait for its receiver.
SendProxy::Path SendProxy::choose(Bytes body, Region* region) const {
    if (body.size() < ZeroCopy::smallest_direct) return Path::framed;
    if (!context_.peer_frames.empty()) return Path::unrequested;
    return context_.direct(region) ? Path::in_place : Path::framed;
}

size_t SendProxy::send_open(Bytes head, Bytes body, Region* region) {
    const WorkQueue& work_queue = context_.pool.work_queue;
    if (path_ == Path::in_place) return work_queue.done(written_) ? context_.link.send_in_place(region, head, body) : 0;
    if (path_ == Path::unrequested && !head.empty()) return context_.link.stream().send(head, {});
    negotiate();
    if (path_ != Path::framed && path_ != Path::shared) return 0;

    copy_ahead(body);
    if (pieces_.empty() || !work_queue.done(pieces_.front().filled)) return 0;
    Piece& piece = pieces_.front();
    const size_t before = piece.unsent.size();
    const size_t accepted =
        path_ == Path::shared ? send_ipc_frame(piece, before == body.size()) : send_frame(head, piece);
    ahead_ -= before - piece.unsent.size();
    if (piece.unsent.empty()) pieces_.pop_front();
    return accepted;
}

void SendProxy::negotiate() {
    if (path_ == Path::unrequested && context_.link.ipc()->request()) path_ = Path::requested;
    if (path_ != Path::requested) return;
    if (const std::optional<bool> accepted = context_.link.ipc()->reply()) {
        path_ = *accepted ? Path::shared : Path::framed;
    }
}

void SendProxy::copy_ahead(Bytes body) {
    StagingPool& pool = context_.pool;
    while (ahead_ < body.size() && pieces_.size() + with_peer_.size() < proxy_depth) {
        const Bytes rest = body.subspan(ahead_);
        Frame frame;
        Region* region = pool.gpu_region.get();
        if (path_ == Path::shared || context_.direct()) frame = pool.on_gpu.take(gpu_reserve_, rest.size());
        if (path_ == Path::framed && frame.bytes().size() < ZeroCopy::smallest_direct) {
            frame = pool.pinned.take(pinned_reserve_, rest.size());
            region = frame.bytes().size() < ZeroCopy::smallest_direct ? nullptr : pool.pinned_region.get();
        }
        if (!frame) return;
        const MutableBytes bytes = frame.bytes();
        pool.work_queue.copy(bytes.data(), rest.first(bytes.size()));
        context_.link.counters().copied.add(bytes.size());
        ahead_ += bytes.size();
        pieces_.push_back({std::move(frame), bytes, region, pool.work_queue.ticket()});
    }
}

size_t SendProxy::send_frame(Bytes head, Piece& piece) {
    const size_t accepted = piece.region != nullptr ? context_.link.send_in_place(piece.region, head, piece.unsent)
                                                    : context_.link.stream().send(head, piece.unsent);
    piece.unsent = piece.unsent.subspan(accepted - std::min(accepted, head.size()));
    if (piece.unsent.empty() && piece.region != nullptr) {
        with_nic_.emplace_back(std::move(piece.frame), context_.link.ticket());
    }
    return accepted;
}

// A link with an IpcChannel takes a head whole or not at all.
size_t SendProxy::send_ipc_frame(Piece& piece, bool last) {
    const IpcFrame place{static_cast<uint64_t>(piece.unsent.data() - context_.pool.on_gpu.arena().data()),
                         static_cast<uint32_t>(piece.unsent.size()), last ? 1U : 0U};
    if (context_.link.stream().send(bytes_of(place), {}) == 0) return 0;
    with_peer_.push_back(std::move(piece.frame));
    return std::exchange(piece.unsent, {}).size();
}

void SendProxy::reclaim() {
    while (!with_nic_.empty() && context_.link.completed(with_nic_.front().second)) {
        with_nic_.pop_front();
        context_.pool.progressed = true;
    }
    for (; !with_peer_.empty() && released_ < context_.link.ipc()->released(); ++released_) {
        with_peer_.pop_front();
        context_.pool.progressed = true;
    }
}

}  // namespace comm::gpu
