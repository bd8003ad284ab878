#include "lib/transport/shm/link.hpp"

#include <algorithm>

namespace comm::shm {

// A zero-copy send costs the sender a wait for the peer, which a short copy does not.
constexpr size_t smallest_zero_copy = 16 * kib;
// Zero-copy sends are few and bounded, so that a long transfer shows progress.
constexpr size_t largest_zero_copy = 1 * mib;
constexpr size_t largest_copy = 128 * kib;
constexpr size_t zero_copy_cells = cell_count / 4;
// The receiver reports bare cells in batches, which are no longer than any window that a sender waits on.
constexpr size_t cell_batch = zero_copy_cells;

size_t ShmLink::send(Bytes head, Bytes body) {
    if (head.size() + body.size() > Cell::room) return send_frame(head, body);
    if (!has_room(cell_count, frames_sent_)) return 0;
    const MutableBytes payload = next_cell().payload;
    copy_bytes(payload, head);
    copy_bytes(payload.subspan(head.size()), body);
    publish(Placement::none, head.size() + body.size());
    counters().copied.add(body.size());
    return head.size() + body.size();
}

// The head ends where a cache line does, so that the body is aligned and follows it without a gap.
size_t ShmLink::send_frame(Bytes head, Bytes body) {
    const size_t lead = round_up(head.size(), cache_line);
    uint64_t start = frames_sent_;
    if (frame_ring - start % frame_ring < lead + std::min(body.size(), longest_short))
        start = round_up(start, frame_ring);
    body = body.first(std::min({body.size(), largest_frame, frame_ring - start % frame_ring - lead}));
    const uint64_t end = round_up(start + lead + body.size(), frame_spacing);
    if (!has_room(cell_count, end)) return 0;

    const Body frame{0, start + lead - head.size(), head.size() + body.size()};
    const MutableBytes room = MutableBytes(out_.frames).subspan(frame.position % frame_ring);
    copy_bytes(room, head);
    frame_writer_.write(room.subspan(head.size()), body);
    if (body.size() == largest_frame) warm_next(body);
    frames_sent_ = end;
    describe(frame);
    publish(Placement::frame, 0);
    // The next message is likely as long, and its lines can be won back from the peer while this one travels.
    if (SharedWriter::is_short(body.size()))
        claim_lines(Bytes(out_.frames).subspan(end % frame_ring, lead + body.size()));
    counters().copied.add(body.size());
    return frame.bytes;
}

size_t ShmLink::send(Bytes head, Bytes body, Region* region) {
    if (body.size() < smallest_zero_copy || region == nullptr || !side_.share(*region)) return send(head, body);
    if (!has_room(zero_copy_cells, frames_sent_)) return 0;
    if (body.size() >= largest_zero_copy + smallest_zero_copy) body = body.first(largest_zero_copy);
    copy_bytes(next_cell().payload, head);
    describe({region->id(), region->offset_of(body), body.size()});
    publish(Placement::zero_copy, head.size());
    last_zero_copy_ = cells_sent_;
    return head.size() + body.size();
}

void ShmLink::describe(const Body& body) {
    copy_bytes(MutableBytes(next_cell().payload).subspan(Cell::body_at), bytes_of(body));
}

void ShmLink::publish(Placement placement, size_t length) {
    Cell& cell = next_cell();
    cell.length = static_cast<uint8_t>(length);
    cell.placement = placement;
    cell.ticket.store(ticket_of(cells_sent_++), std::memory_order_release);
    side_.wake_if(out_.receiver_sleeps);
    counters().messages.add(1);
}

// Whether fewer than `cells` are in flight, and the frames up to `frames_end` are free.
bool ShmLink::has_room(size_t cells, uint64_t frames_end) {
    const auto enough = [&] { return cells_sent_ - cells_freed_ < cells && frames_end - frames_freed_ <= frame_ring; };
    if (enough()) return true;
    cells_freed_ = out_.cells_consumed.load(std::memory_order_acquire);
    frames_freed_ = out_.frames_consumed.load(std::memory_order_acquire);
    if (enough()) return true;
    require_peer();
    return false;
}

bool ShmLink::completed(Ticket ticket) {
    return ticket <= cells_freed_ || has_room(cells_sent_ - ticket + 1, frames_sent_);
}

Bytes ShmLink::peek(size_t /*least*/, size_t /*wanted*/) {
    if (unread_.empty() && !open_cell()) require_peer();
    return unread_;
}

bool ShmLink::open_cell() {
    const Cell& cell = in_.cells[cells_consumed_ % cell_count];
    if (cell.ticket.load(std::memory_order_acquire) != ticket_of(cells_consumed_)) return false;
    const Bytes payload = cell.payload;
    unread_ = payload.first(std::min<size_t>(cell.length, Cell::room));
    placement_ = cell.placement;
    if (placement_ == Placement::none) return true;

    const auto body = load<Body>(payload.subspan(Cell::body_at));
    if (placement_ == Placement::zero_copy) {
        body_ = side_.view(body);
    } else {
        const Bytes to_end = Bytes(in_.frames).subspan(body.position % frame_ring);
        if (body.bytes > to_end.size()) throw Error(COMM_ERR_SYSTEM, "it sent a frame that overruns the ring");
        body_ = to_end.first(body.bytes);
        frames_end_ = round_up(body.position + body.bytes, frame_spacing);
    }
    if (unread_.empty()) unread_ = std::exchange(body_, {});
    return true;
}

void ShmLink::consume(size_t bytes) {
    unread_ = unread_.subspan(bytes);
    if (!unread_.empty()) return;
    unread_ = std::exchange(body_, {});
    if (!unread_.empty()) return;

    if (placement_ == Placement::zero_copy) require_sender();
    if (++cells_consumed_ % cell_batch != 0 && placement_ == Placement::none) return;
    in_.frames_consumed.store(frames_end_, std::memory_order_release);
    in_.cells_consumed.store(cells_consumed_, std::memory_order_release);
    side_.wake_if(in_.sender_sleeps);
}

size_t ShmLink::copy_out(MutableBytes into, bool in_region) {
    const size_t bytes = std::min({peek(1, into.size()).size(), into.size(), largest_copy});
    if (bytes == 0) return 0;
    if (bytes < into.size()) warm_next(into.first(bytes));
    cold_ |= outgrows_cache(into.size());
    if (cold_) {
        stream_bytes(into, unread_.first(bytes));
    } else if (in_region) {
        pool_writer_.write(into, unread_.first(bytes));  // the peer may have just read these very lines
    } else {
        copy_bytes(into, unread_.first(bytes));
    }
    cold_ &= bytes < into.size();
    if (placement_ != Placement::zero_copy) counters().copied.add(bytes);
    consume(bytes);
    return bytes;
}

bool ShmLink::notify(const StepHeader& header) {
    signals_out_.digests[signals_sent_ % 2].store(header.digest, std::memory_order_relaxed);
    signals_out_.count.store(++signals_sent_, std::memory_order_release);
    side_.wake_if(out_.receiver_sleeps);
    counters().messages.add(1);
    return true;
}

Arrival ShmLink::test(const StepHeader& expected) {
    if (signals_in_.count.load(std::memory_order_acquire) == signals_taken_) {
        require_peer();
        return Arrival::none;
    }
    if (signals_in_.digests[signals_taken_ % 2].load(std::memory_order_relaxed) != expected.digest)
        return Arrival::different;
    ++signals_taken_;
    return Arrival::matching;
}

// Like a sequence lock: had the peer reused its memory under the reads so far, the flag would show now.
void ShmLink::require_sender() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    if (in_.sender_gave_up.load(std::memory_order_relaxed)) throw Error(COMM_ERR_PEER_LOST, "it gave up the call");
}

void ShmLink::require_peer() const {
    if (side_.closed()) throw Error(COMM_ERR_PEER_LOST, "the connection closed");
}

void ShmLink::arm(Interest interest, Poller& poller) {
    if (interest.arrival) in_.receiver_sleeps.store(true, std::memory_order_relaxed);
    if (interest.departure) out_.sender_sleeps.store(true, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    poller.watch(side_.descriptor(), POLLIN);
}

void ShmLink::disarm() {
    in_.receiver_sleeps.store(false, std::memory_order_relaxed);
    out_.sender_sleeps.store(false, std::memory_order_relaxed);
    side_.drain();
}

void ShmLink::revoke() noexcept {
    out_.sender_gave_up.store(true, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

}  // namespace comm::shm
