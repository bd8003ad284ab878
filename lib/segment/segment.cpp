#include "lib/segment/segment.hpp"

#include <algorithm>

namespace comm::segment {
namespace {

// Before taking new memory. Each search goes on from where the last ended, so what is free is found in the end.
constexpr size_t most_candidates = 8;
// A rank reads from the frames of all its peers, for which small pages would overflow the TLB. But a huge page is
// committed whole, which thousands of communicators with one short frame each could not afford.
constexpr size_t huge_buffers = 3;

bool all_passed(const Readers& readers, Phase until) {
    return !readers || std::ranges::all_of(*readers, [&](const PageView& one) { return one.passed() >= until; });
}

}  // namespace

Offset Segment::allocate_half() {
    static_assert(File::extent == 2 * frame_buffer_bytes);
    if (next_half_ % File::extent == 0) next_half_ = file_.allocate();
    return std::exchange(next_half_, next_half_ + frame_buffer_bytes);
}

Segment::Leases Segment::lease_page() {
    const std::scoped_lock lock(mutex_);
    Leases page;
    for (size_t left = std::min(most_candidates, returned_.size()); left > 0 && page.empty(); --left) {
        Leases& to = all_passed(returned_.front().readers, returned_.front().until) ? page : returned_;
        to.splice(to.end(), returned_, returned_.begin());
    }
    if (page.empty()) {
        if (next_page_ % frame_buffer_bytes == 0) next_page_ = allocate_half();
        page.push_back({next_page_});
        next_page_ += sizeof(Page);
    }
    Lease& lease = page.front();
    lease = {.offset = lease.offset, .base = lease.base + base_step, .number = leases_ += 2};

    Page& fresh = file_.page_at(lease.offset);
    fresh.base = lease.base;
    fresh.passed = lease.base;
    fresh.kernel_copies = Permission::untried;
    for (Slot& slot : fresh.slots) slot.ticket.store(lease.base, std::memory_order_relaxed);
    return page;
}

void Segment::give_back(Leases& page) noexcept {
    if (page.front().base == last_base) return;
    const std::scoped_lock lock(mutex_);
    returned_.splice(returned_.end(), page);
}

FrameBuffer& Segment::lease_frames(const Lease& ring, FrameBuffer* last) {
    const std::scoped_lock lock(mutex_);
    const uint64_t mine = ring.number + FrameBuffer::busy;
    if (uint64_t idle = ring.number; last != nullptr && last->user.compare_exchange_strong(idle, mine)) return *last;

    FrameBuffer* found = nullptr;
    for (size_t left = std::min(most_candidates, buffers_.size()); left > 0 && found == nullptr; --left) {
        FrameBuffer& buffer = buffers_[next_buffer_++ % buffers_.size()];
        uint64_t user = buffer.user;
        if ((user & FrameBuffer::busy) != 0 || !buffer.user.compare_exchange_strong(user, mine)) continue;
        all_passed(buffer.readers, buffer.until) ? void(found = &buffer) : buffer.user.store(user);
    }
    if (found == nullptr) {
        found = &buffers_.emplace_back(allocate_half(), mine);
        if (buffers_.size() <= huge_buffers)
            prefer_huge_pages(file_.at(found->offset / File::extent * File::extent, File::extent));
    }
    found->readers = ring.readers;
    found->until = 0;
    return *found;
}

void Segment::free_frames(const Lease& ring, FrameBuffer& last) noexcept {
    const std::scoped_lock lock(mutex_);
    if (last.user == ring.number) last.until = 0;
}

}  // namespace comm::segment
