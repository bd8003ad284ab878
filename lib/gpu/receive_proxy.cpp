#include "lib/gpu/receive_proxy.hpp"

namespace comm::gpu {

Bytes ReceiveProxy::peek(size_t wanted) {
    if (!open() && spent_.size() < proxy_depth) open_frame(wanted);
    fill();
    // Whole grains keep the kernel's loads wide, and never split an element.
    return room_.empty() ? ready_ : ready_.first(ready_.size() / Frames::grain * Frames::grain);
}

void ReceiveProxy::open_frame(size_t wanted) {
    StagingPool& pool = context_.pool;
    const Ahead ahead = context_.look_ahead(pool.gpu_region.get());
    if (ahead == Ahead::nothing) return;
    const bool direct = ahead == Ahead::request && context_.direct();
    frame_ = direct ? pool.on_gpu.take(gpu_reserve_, wanted) : pool.pinned.take(pinned_reserve_, wanted);
    region_ = (direct ? pool.gpu_region : pool.pinned_region).get();
    room_ = frame_.bytes();
    ready_ = room_.first(0);
}

void ReceiveProxy::fill() {
    while (!room_.empty()) {
        const size_t bytes = context_.link.receive_into(region_, room_);
        if (bytes == 0) {
            // After a change of path the bytes may come in a way that only a pinned frame can take.
            if (is_on_gpu(region_) && context_.look_ahead(region_) == Ahead::bytes) {
                room_ = {};
                frame_ = {};
                context_.pool.progressed = true;
            }
            return;
        }
        ready_ = {ready_.data(), ready_.size() + bytes};
        // What follows a request's bytes may be for the CPU to copy, which it cannot do into a frame on the GPU.
        room_ = region_->on_gpu() != nullptr ? MutableBytes{} : room_.subspan(bytes);
        context_.pool.progressed = true;
    }
}

void ReceiveProxy::consume(size_t bytes) {
    ready_ = ready_.subspan(bytes);
    if (!open()) spent_.push_back({std::move(frame_), context_.pool.work_queue.ticket()});
}

size_t ReceiveProxy::receive(MutableBytes into, Region* region) {
    if (!in_place_ && !open() && context_.direct(region)) {
        const Ahead ahead = context_.look_ahead(region);
        if (ahead == Ahead::nothing) return 0;
        if (ahead == Ahead::request) in_place_ = context_.pool.work_queue.ticket();
    }
    if (in_place_) return receive_in_place(into, *region);

    const Bytes arrived = peek(into.size());
    const size_t bytes = std::min(arrived.size(), into.size());
    if (bytes == 0) return 0;
    context_.pool.work_queue.copy(into.data(), arrived.first(bytes));
    context_.link.counters().copied.add(bytes);
    consume(bytes);
    return bytes;
}

size_t ReceiveProxy::receive_in_place(MutableBytes into, Region& region) {
    const size_t bytes = context_.pool.work_queue.done(*in_place_) ? context_.link.receive_into(&region, into) : 0;
    if (bytes == 0 && context_.look_ahead(&region) != Ahead::bytes) return 0;
    in_place_.reset();
    context_.pool.progressed = true;
    return bytes;
}

void ReceiveProxy::reclaim() {
    StagingPool& pool = context_.pool;
    while (!spent_.empty() && pool.work_queue.done(spent_.front().read)) spent_.pop_front();
    while (!uploads_.empty()) {
        auto& [rest, bytes] = uploads_.front();
        Frame frame = pool.pinned.take(pinned_reserve_, rest.size());
        if (!frame) return;
        const MutableBytes staged = frame.bytes();
        copy_bytes(staged, Bytes(bytes).last(rest.size()).first(staged.size()));
        pool.work_queue.copy(rest.data(), staged);
        spent_.push_back({std::move(frame), pool.work_queue.ticket()});
        rest = rest.subspan(staged.size());
        if (rest.empty()) uploads_.pop_front();
    }
}

}  // namespace comm::gpu
