#include "lib/gpu/receive_proxy.hpp"

namespace comm::gpu {

Bytes ReceiveProxy::peek(size_t wanted) {
    if (!open() && spent_.size() < depth) open_frame(wanted);
    fill();
    // Whole grains keep the mover's loads wide, and never split an element.
    return room_.empty() ? ready_ : ready_.first(ready_.size() / Frames::grain * Frames::grain);
}

void ReceiveProxy::open_frame(size_t wanted) {
    if (sharing_) return open_peer_frame();
    const Ahead ahead = route_.link.look_ahead();
    if (ahead == Ahead::nothing) return;
    StagingPool& dock = route_.dock;
    if (ahead == Ahead::offer && !route_.peer_frames.empty()) {
        route_.link.sideband()->accept();
        sharing_ = dock.stirred = true;
        return;
    }
    const bool direct = ahead == Ahead::offer && route_.direct();
    frame_ = direct ? dock.on_gpu.take(gpu_reserve_, wanted) : dock.pinned.take(pinned_reserve_, wanted);
    region_ = (direct ? dock.gpu_region : dock.pinned_region).get();
    room_ = frame_.bytes();
    ready_ = room_.first(0);
}

void ReceiveProxy::open_peer_frame() {
    const Bytes arrived = route_.link.peek(sizeof(FrameNote), sizeof(FrameNote));
    if (arrived.empty()) return;
    const auto note = load<FrameNote>(arrived);
    route_.link.consume(sizeof note);
    const Bytes frames = route_.peer_frames;
    if (note.bytes == 0 || note.offset > frames.size() || note.bytes > frames.size() - note.offset) {
        throw Error(COMM_ERR_SYSTEM, "it lent bytes outside the GPU memory that it shared");
    }
    ready_ = frames.subspan(note.offset, note.bytes);
    sharing_ = note.last == 0;
    route_.dock.stirred = true;
}

void ReceiveProxy::fill() {
    while (!room_.empty()) {
        const size_t bytes = route_.link.receive(room_, region_);
        if (bytes == 0) return;
        ready_ = {ready_.data(), ready_.size() + bytes};
        // What follows an offer's bytes may be for the processor to copy, which it cannot do into a frame on the GPU.
        room_ = region_->on_gpu() != nullptr ? MutableBytes{} : room_.subspan(bytes);
        route_.dock.stirred = true;
    }
}

void ReceiveProxy::consume(size_t bytes) {
    ready_ = ready_.subspan(bytes);
    if (!open()) spent_.push_back({std::move(frame_), route_.dock.mover.ticket()});
}

size_t ReceiveProxy::receive(MutableBytes into, Region* region) {
    if (!in_place_ && !open() && route_.direct(region)) {
        const Ahead ahead = route_.link.look_ahead();
        if (ahead == Ahead::nothing) return 0;
        if (ahead == Ahead::offer) in_place_ = route_.dock.mover.ticket();
    }
    if (in_place_) return receive_in_place(into, *region);

    const Bytes arrived = peek(into.size());
    const size_t bytes = std::min(arrived.size(), into.size());
    if (bytes == 0) return 0;
    route_.dock.mover.copy(into.data(), arrived.first(bytes));
    if (frame_) route_.link.counters().copied.add(bytes);
    consume(bytes);
    return bytes;
}

size_t ReceiveProxy::receive_in_place(MutableBytes into, Region& region) {
    const size_t bytes = route_.dock.mover.done(*in_place_) ? route_.link.receive(into, &region) : 0;
    if (bytes > 0) in_place_.reset();
    return bytes;
}

void ReceiveProxy::reclaim() {
    StagingPool& dock = route_.dock;
    for (; !spent_.empty() && dock.mover.done(spent_.front().read); spent_.pop_front()) {
        if (!spent_.front().frame) route_.link.sideband()->repay();
    }
    while (!uploads_.empty()) {
        auto& [rest, bytes] = uploads_.front();
        Frame frame = dock.pinned.take(pinned_reserve_, rest.size());
        if (!frame) return;
        const MutableBytes staged = frame.bytes();
        copy_bytes(staged, Bytes(bytes).last(rest.size()).first(staged.size()));
        dock.mover.copy(rest.data(), staged);
        spent_.push_back({std::move(frame), dock.mover.ticket()});
        rest = rest.subspan(staged.size());
        if (rest.empty()) uploads_.pop_front();
    }
}

}  // namespace comm::gpu
