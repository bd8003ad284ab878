#include "lib/transport/rdma/receiver.hpp"

#include <algorithm>

namespace comm::rdma {
namespace {

// Long enough to hide a round trip, and short enough that the deadline sees progress on a slow fabric.
constexpr size_t longest_grant = 8 * mib;

}  // namespace

Bytes Receiver::peek() {
    open_frame();
    if (must_answer()) {
        send_grant({});
        requested_ = 0;
    }
    return unread_;
}

void Receiver::consume(size_t bytes) {
    unread_ = unread_.subspan(bytes);
    if (bytes > 0 && unread_.empty()) rails_->release_frame(open_class_);
}

size_t Receiver::receive(MutableBytes into, Region* region) {
    if (granted_ > 0) {
        if (filled_ < granted_ || (unflushed_ != nullptr && !flushed(into.data()))) return 0;
        filled_ = 0;
        return std::exchange(granted_, 0);
    }
    if (into.empty()) return 0;
    open_frame();
    if (must_answer() && region != nullptr && grant_range(into, *region)) return 0;
    const Bytes arrived = peek();
    const size_t bytes = std::min(arrived.size(), into.size());
    copy_bytes(into, arrived.first(bytes));
    consume(bytes);
    copied_->add(bytes);
    return bytes;
}

Ahead Receiver::look_ahead() {
    open_frame();
    if (!unread_.empty()) return Ahead::bytes;
    return requested_ > 0 ? Ahead::request : Ahead::nothing;
}

// Nothing wakes a sleeper for it, but a thread that waits for a GPU looks again soon anyway.
bool Receiver::flushed(const std::byte* start) {
    if (!flushing_) rails_->start_flush(start, *unflushed_);
    flushing_ = !rails_->flushed();
    return !flushing_;
}

void Receiver::take_frame(uint32_t place, size_t bytes, bool is_request) {
    Landed& entry = landed_[place % window];
    if (entry.bytes > 0 || bytes < (is_request ? sizeof(uint64_t) : 1) || bytes > large_frames.bytes) {
        throw Error(COMM_ERR_SYSTEM, "a peer wrote {} bytes that fit no free RDMA frame", bytes);
    }
    entry = {bytes, is_request};
}

void Receiver::take_granted(size_t bytes) {
    if (bytes > granted_ - filled_) throw Error(COMM_ERR_SYSTEM, "a peer wrote more than it was granted");
    filled_ += bytes;
}

// Moves on to the stream's next frame, if the last is done with and the next has landed.
void Receiver::open_frame() {
    Landed& next = landed_[(opened_[0] + opened_[1]) % window];
    if (!unread_.empty() || requested_ > 0 || next.bytes == 0 || !rails_->can_reply()) return;
    const Landed frame = std::exchange(next, {});
    open_class_ = class_of(frame.bytes);
    unread_ = rails_->receive_buffer().subspan(frame_classes[open_class_].offset(opened_[open_class_]++), frame.bytes);
    if (!frame.is_request) return;
    requested_ = load<uint64_t>(unread_.last(sizeof(uint64_t)));
    unread_ = unread_.first(frame.bytes - sizeof(uint64_t));
    if (unread_.empty()) rails_->release_frame(open_class_);
}

bool Receiver::grant_range(MutableBytes into, Region& region) {
    const Registration* const registration = cache_->find(region);
    if (registration == nullptr) return false;
    const Grant range{.region_address = reinterpret_cast<uintptr_t>(region.bytes().data()),
                      .region_bytes = region.bytes().size(),
                      .offset = region.offset_of(into),
                      .length = std::min({into.size(), requested_, longest_grant}),
                      .keys = rails_->remote_keys(*registration)};
    if (!range.fits(requested_))
        throw Error(COMM_ERR_ARGUMENT, "a receive buffer reaches outside its registered memory");
    send_grant(range);
    granted_ = range.length;
    unflushed_ = registration->on_gpu ? registration : nullptr;
    requested_ -= granted_;
    return true;
}

// One slot is enough: there is nothing more to answer until the peer has acted on this.
void Receiver::send_grant(const Grant& grant) {
    copy_bytes(rails_->send_buffer().subspan(grant_offset), bytes_of(grant));
    rails_->write_buffer(0, grant_offset, sizeof grant, Kind::grant, 0);
}

}  // namespace comm::rdma
