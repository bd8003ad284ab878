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
    return body.size() >= ZeroCopy::smallest_direct && context_.direct(region) ? Path::in_place : Path::framed;
}

size_t SendProxy::send_open(Bytes head, Bytes body, Region* region) {
    const WorkQueue& work_queue = context_.pool.work_queue;
    if (path_ == Path::in_place) return work_queue.done(written_) ? context_.link.send_in_place(region, head, body) : 0;

    copy_ahead(body);
    if (pieces_.empty() || !work_queue.done(pieces_.front().filled)) return 0;
    Piece& piece = pieces_.front();
    const size_t before = piece.unsent.size();
    const size_t accepted = send_frame(head, piece);
    ahead_ -= before - piece.unsent.size();
    if (piece.unsent.empty()) pieces_.pop_front();
    return accepted;
}

void SendProxy::copy_ahead(Bytes body) {
    StagingPool& pool = context_.pool;
    while (ahead_ < body.size() && pieces_.size() < proxy_depth) {
        const Bytes rest = body.subspan(ahead_);
        Frame frame;
        Region* region = pool.gpu_region.get();
        if (context_.direct()) frame = pool.on_gpu.take(gpu_reserve_, rest.size());
        if (frame.bytes().size() < ZeroCopy::smallest_direct) {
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

void SendProxy::reclaim() {
    while (!with_nic_.empty() && context_.link.completed(with_nic_.front().second)) {
        with_nic_.pop_front();
        context_.pool.progressed = true;
    }
}

}  // namespace comm::gpu
