#include "lib/segment/ring.hpp"

#include <unistd.h>

#include <algorithm>

namespace comm::segment {

void Ring::Peer::gave_up() const { throw LinkFailure{rank, Error(COMM_ERR_PEER_LOST, "it gave up the call")}; }

Ring::Ring(std::shared_ptr<Segment> segment)
    : segment_(std::move(segment)), file_(segment_->file()), leases_(segment_->lease_page()) {
    own_ = {&file_.page_at(lease().offset), lease().base};
    try {
        inbox_ = inbox().open();
    } catch (...) {
        segment_->give_back(leases_);
        throw;
    }
}

Ring::~Ring() {
    disarm();
    end_call(false);
    pass(base_step);
    wake_sleepers();
    inbox().close(inbox_);
    lease().until = written_;
    segment_->give_back(leases_);
}

RingAddress Ring::address() const {
    return {leases_.front().offset, own_.base, inbox_, reinterpret_cast<uintptr_t>(&inbox_.key), getpid()};
}

void Ring::connect(int rank, std::span<const int> host, std::span<const RingAddress> addresses, bool crowded) {
    std::vector<PageView> views;
    std::vector<Peer> peers(host.size() - 1);
    index_of_.assign(addresses.size(), no_peer);
    for (const int other : host) {
        if (other == rank) continue;
        index_of_[static_cast<size_t>(other)] = static_cast<uint16_t>(views.size());
        Peer& peer = peers[views.size()];
        peer.rank = other;
        peer.ring = this;
        peer.address = addresses[static_cast<size_t>(other)];
        peer.view = views.emplace_back(&file_.page_at(peer.address.page), peer.address.base);
    }
    lease().readers = std::make_shared<const std::vector<PageView>>(std::move(views));
    peers_ = std::move(peers);
    first_rank_ = host.front();

    // Ranks with cores of their own pass short frames to and fro, which stay in cache. A rank that must give up its
    // core does as much as it can in a turn. Many ranks need long frames, since each may get a part of one.
    crowded_ = crowded;
    largest_frame_ = crowded ? longest_frame : frame_bytes_for(host.size());
    capacity_ = std::min(frame_buffer_bytes, 8 * largest_frame_);
}

// While the peer that was last is still behind, no other line is fetched.
bool Ring::look_at_peers(Phase phases) {
    if (!peers_.empty() && laggard().view.passed() < phases) return false;
    Phase least = next_;  // a peer that has left seems to have passed them all
    for (size_t index = 0; index < peers_.size(); ++index) {
        if (const Phase passed = peers_[index].view.passed(); passed < least) {
            least = passed;
            laggard_ = index;
        }
    }
    all_passed_ = std::max(all_passed_, least);
    return all_passed_ >= phases;
}

std::optional<MutableBytes> Ring::reserve_frame(Phase phase, size_t bytes, Body body) {
    if (!reserve_inline(phase)) return {};
    size_t start = 0;
    if (bytes > 0) {
        if (!holds_frames_) hold_frames();
        const size_t spaced = round_up(bytes, frame_spacing);
        std::optional<size_t> place;
        for (forget_read_frames(); !(place = place_frame(spaced)); forget_read_frames()) {
            if (!look_at_peers(unread_[oldest_ % unread_.size()].phase + 1)) return {};
        }
        start = *place;
        head_ = start + spaced;
        latest_bytes_ = bytes;
        unread_[newest_++ % unread_.size()] = {phase, start};
        buffer_->until = phase + 1;
        body.frame = buffer_->offset + start;
    }
    body_ = body;
    return frames_.subspan(start, bytes);
}

void Ring::forget_read_frames() {
    while (oldest_ < newest_ && unread_[oldest_ % unread_.size()].phase < all_passed_) ++oldest_;
}

// Short frames turn back early, so that they keep to a few pages.
std::optional<size_t> Ring::place_frame(size_t bytes) const {
    const bool turns_back = head_ + bytes > std::min(capacity_, (crowded_ ? 2 : 8) * bytes);
    if (oldest_ == newest_) return turns_back ? 0 : head_;
    const size_t tail = unread_[oldest_ % unread_.size()].start;
    if (head_ > tail && turns_back && bytes <= tail) return 0;
    if (head_ + bytes <= (head_ > tail ? capacity_ : tail)) return head_;
    return {};
}

Bytes Ring::next_frame() const {
    const std::optional<size_t> place = place_frame(round_up(latest_bytes_, frame_spacing));
    return place ? frames_.subspan(*place, latest_bytes_) : Bytes();
}

// If another ring took the buffer meanwhile, all that this one wrote there had been read.
void Ring::hold_frames() {
    uint64_t idle = lease().number;
    if (buffer_ == nullptr || !buffer_->user.compare_exchange_strong(idle, idle + FrameBuffer::busy)) {
        buffer_ = &segment_->lease_frames(lease(), buffer_);
        frames_ = file_.at(buffer_->offset, frame_buffer_bytes);
    }
    holds_frames_ = true;
}

void Ring::release_frames() {
    buffer_->user.store(lease().number, std::memory_order_release);
    holds_frames_ = false;
}

// Its memory is then free at once, since a dead peer would never pass.
void Ring::revoke() noexcept {
    own_.page->base.store(own_.base + base_step);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    written_ = 0;
    if (buffer_ == nullptr) return;
    if (holds_frames_) release_frames();
    segment_->free_frames(lease(), *buffer_);
}

void Ring::arm(const Peer& peer, Interest interest, Poller& poller) {
    if (!interest.arrival && !interest.departure) return;
    if (doorbell_.empty()) {
        inbox().lend(doorbell_);
        own_.page->doorbell = doorbell_.front().name;
        poller.watch(doorbell_.front().socket.get(), POLLIN);
    }
    own_.page->awaits[interest.arrival ? 0 : 1] = peer.address.page;
    peer.view.page->awaited = true;
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Ring::disarm() {
    if (doorbell_.empty()) return;
    for (std::atomic<Offset>& awaits : own_.page->awaits) awaits = 0;
    inbox().take_back(doorbell_);
}

void Ring::ring_doorbells() noexcept {
    own_.page->awaited = false;
    for (const Peer& peer : peers_) {
        for (std::atomic<Offset>& awaits : peer.view.page->awaits) {
            Offset mine = lease().offset;
            if (awaits == mine && awaits.compare_exchange_strong(mine, 0)) inbox().ring(peer.view.page->doorbell);
        }
    }
}

}  // namespace comm::segment
