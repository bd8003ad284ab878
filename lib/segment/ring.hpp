#pragma once

#include <optional>

#include "lib/memory/streaming.hpp"
#include "lib/segment/segment.hpp"
#include "lib/transport/link.hpp"

namespace comm::segment {

// What a rank's peers need in order to read from it. All zeros if it has no ring.
struct RingAddress {
    Offset page = 0;
    uint64_t base = 0;
    Inbox::Address inbox;
    uint64_t key_at = 0;  // where the inbox's key lies in its process
    int32_t pid = 0;
};

// A rank's slots for one communicator, and its view of those of its peers on the host. It writes a slot once, whoever
// reads it, and may write there again when every peer has passed that phase. Nothing here blocks, and one thread at a
// time uses it.
class Ring {
public:
    class Peer final : public Waitable {
    public:
        // A ring can sleep for one peer's slot and one peer's passing.
        void arm(Interest interest, Poller& poller) override { ring->arm(*this, interest, poller); }
        void disarm() override { ring->disarm(); }

        // Null until the peer has written it.
        [[nodiscard]] const Slot* slot(Phase phase) const {
            const Slot& one = view.slot(phase);
            return one.ticket.load(std::memory_order_acquire) == view.ticket(phase) ? &one : nullptr;
        }
        // Like a sequence lock: had the peer reused any memory under the reads so far, its base would differ now.
        void verify() const {
            std::atomic_thread_fence(std::memory_order_acquire);
            if (view.page->base.load(std::memory_order_relaxed) != view.base) gave_up();
        }

        PageView view;
        int rank = 0;
        Ring* ring = nullptr;
        RingAddress address;

    private:
        [[noreturn]] void gave_up() const;
    };

    explicit Ring(std::shared_ptr<Segment> segment);
    Ring(const Ring&) = delete;
    ~Ring();

    [[nodiscard]] RingAddress address() const;
    // `addresses` are by rank, and `host` are the ranks that share this segment. All must agree on `crowded`.
    void connect(int rank, std::span<const int> host, std::span<const RingAddress> addresses, bool crowded);

    [[nodiscard]] Inbox& inbox() const { return segment_->inbox(); }
    [[nodiscard]] Page& page() const { return *own_.page; }
    [[nodiscard]] std::span<Peer> peers() { return peers_; }
    [[nodiscard]] int first_rank() const { return first_rank_; }  // of the host
    [[nodiscard]] bool has_peer(int rank) const { return index_of_[static_cast<size_t>(rank)] != no_peer; }
    [[nodiscard]] Peer& peer(int rank) { return peers_[index_of_[static_cast<size_t>(rank)]]; }
    // Of what was written for every peer. It is to be added to each one's.
    [[nodiscard]] Counters& counters_of_all() { return counters_of_all_; }
    [[nodiscard]] bool crowded() const { return crowded_; }
    // Ranks whose buffers compete for a last-level cache. No current server has more than 4 MiB of it for each core.
    [[nodiscard]] size_t cache_sharers() const { return std::min<size_t>(peers_.size() + 1, crowded_ ? SIZE_MAX : 4); }
    [[nodiscard]] size_t largest_frame() const { return largest_frame_; }

    // Returns the first of them.
    Phase take_phases(size_t count) { return std::exchange(next_, next_ + count); }
    [[nodiscard]] Phase next_phase() const { return next_; }

    // Room for the data of a phase, in the slot itself or in a frame that `body` is completed to name. Nothing while
    // `laggard` has yet to read what lies there. Each is followed by `publish`.
    std::optional<MutableBytes> reserve_inline(Phase phase) {
        Slot& slot = own_.slot(phase);
        body_.reset();
        const bool surely_free = phase < all_passed_ + slot_count;  // which spares a wait for its line
        if (!surely_free && !passed_by_all(slot.ticket.load(std::memory_order_relaxed) - own_.base)) return {};
        return slot.payload;
    }
    std::optional<MutableBytes> reserve_frame(Phase phase, size_t bytes, Body body = {});
    void fill(MutableBytes room, Bytes data) { crowded_ ? copy_bytes(room, data) : writer_.write(room, data); }
    // All the stores to a slot come together, since a reader that polls it takes its line away between any two.
    void publish(Phase phase, uint64_t digest) {
        Slot& slot = own_.slot(phase);
        if (body_) copy_bytes(slot.payload, bytes_of(*body_));
        slot.digest = digest;
        slot.ticket.store(own_.ticket(phase), std::memory_order_release);
        written_ = phase + 1;
    }
    // Wins the line back from its last readers while the caller is busy, so that writing it need not wait for that.
    void claim_slot(Phase phase) const { claim_lines(std::as_bytes(std::span(&own_.slot(phase), 1))); }
    // Where the next frame would lie, if it is as long as the last and that memory is free.
    [[nodiscard]] Bytes next_frame() const;

    [[nodiscard]] Bytes frame(const Body& body, size_t bytes) const { return file_.at(body.frame, bytes); }
    // This rank will read no more in so many phases.
    void pass(Phase phases) const { own_.page->passed.store(own_.base + phases, std::memory_order_release); }
    bool passed_by_all(Phase phases) { return all_passed_ >= phases || look_at_peers(phases); }
    [[nodiscard]] Peer& laggard() { return peers_[laggard_]; }

    // Must follow `publish` and `pass` before this thread waits or returns. The fence pairs with the one in `arm`:
    // either the sleeper sees what was written, or this sees its flag.
    void wake_sleepers() {
        std::atomic_thread_fence(std::memory_order_seq_cst);
        if (own_.page->awaited.load(std::memory_order_relaxed)) [[unlikely]]
            ring_doorbells();
    }

    // Lets other communicators take its frames once they are read. If the call could end only because every rank had
    // `entered` it, they have passed all phases before it, which saves asking them.
    void end_call(bool entered) {
        if (entered) all_passed_ = std::max(all_passed_, first_of_call_);
        first_of_call_ = next_;
        if (holds_frames_) release_frames();
    }
    // After a failure: peers will no longer trust what this rank has written, or left in its memory.
    void revoke() noexcept;

private:
    static constexpr uint16_t no_peer = UINT16_MAX;

    // A frame that some peer may have yet to read.
    struct Unread {
        Phase phase;
        size_t start;
    };

    [[nodiscard]] Segment::Lease& lease() { return leases_.front(); }
    bool look_at_peers(Phase phases);
    void hold_frames();
    void release_frames();
    void forget_read_frames();
    [[nodiscard]] std::optional<size_t> place_frame(size_t bytes) const;
    void arm(const Peer& peer, Interest interest, Poller& poller);
    void disarm();
    void ring_doorbells() noexcept;

    std::shared_ptr<Segment> segment_;
    File& file_;
    PageView own_;
    Phase next_ = 0;
    Phase first_of_call_ = 0;
    Phase written_ = 0;     // one past the latest slot
    Phase all_passed_ = 0;  // at least
    std::vector<Peer> peers_;
    std::vector<uint16_t> index_of_;  // by rank
    int first_rank_ = 0;
    size_t laggard_ = 0;
    Counters counters_of_all_;

    bool crowded_ = false;
    bool holds_frames_ = false;
    size_t largest_frame_ = 0;
    size_t capacity_ = 0;  // how much of the buffer it uses
    FrameBuffer* buffer_ = nullptr;
    MutableBytes frames_;
    SharedWriter writer_;
    std::optional<Body> body_;  // of the frame that is being filled
    size_t head_ = 0;           // where the latest frame ends
    size_t latest_bytes_ = 0;
    size_t oldest_ = 0;  // `unread_` is a queue of these two counts, which has no more frames than there are slots
    size_t newest_ = 0;
    std::array<Unread, 64> unread_{};

    Segment::Leases leases_;
    Inbox::Address inbox_;
    Inbox::Doorbells doorbell_;  // during a sleep
};

}  // namespace comm::segment
