// The page that a rank has in its host's segment for one communicator. Only the flags are written by others.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "lib/memory/spacing.hpp"

namespace comm::segment {

// Counts the slots that a rank could have written. All the ranks of a host count alike, whether they write or not.
using Phase = uint64_t;
using Offset = uint64_t;  // in the segment

constexpr size_t slot_count = 60;
constexpr size_t frame_buffer_bytes = 1 * mib;
constexpr size_t longest_frame = frame_buffer_bytes / 4;
// The longest frame on a host of so many ranks, if they have cores of their own.
constexpr size_t frame_bytes_for(size_t ranks) { return std::min(longest_frame, ranks * 16 * kib); }
// A page counts from a base, which grows by this much for each new user. So peers of an earlier user find no slot of
// theirs in it, and see that it has passed all their phases.
constexpr uint64_t base_step = uint64_t{1} << 52;
// Its user is the page's last, since bases that wrapped round would be those of earlier users.
constexpr uint64_t last_base = uint64_t{0} - 2 * base_step;

enum class Placement : uint8_t {
    frame,    // copied into the segment
    region,   // left in the writer's pool, which its readers have mapped
    process,  // left in the writer's ordinary memory, from where the kernel copies it
};

// What a slot says of data that is not in it.
struct Body {
    Offset frame = 0;  // of the data, or of where each of several parts was left
    Placement placement = Placement::frame;
    uint64_t region = 0;
    uint64_t address = 0;  // where a lone part was left, in the region or the process
};

struct alignas(cache_line) Slot {
    static constexpr size_t room = 48;

    std::atomic<uint64_t> ticket;  // the base, plus its phase, plus one
    uint64_t digest;
    std::array<std::byte, room> payload;  // the data, or a Body
};

enum class Permission : uint8_t { untried, granted, refused };

struct Page {
    // The base, plus the number of phases in which the owner will read no more.
    alignas(cache_line_pair) std::atomic<uint64_t> passed;

    // Read with every slot, and seldom written.
    alignas(cache_line_pair) std::atomic<uint64_t> base;  // changes when the slots must no longer be trusted
    std::atomic<bool> awaited;                            // some peer sleeps until the owner moves
    std::atomic<bool> has_notices;                        // in its inbox
    std::atomic<Permission> kernel_copies;                // to the owner, from all its peers

    // While the owner sleeps: the socket that wakes it, and the pages whose next slot and whose passing it waits for.
    alignas(cache_line) std::atomic<uint64_t> doorbell;
    std::array<std::atomic<Offset>, 2> awaits;

    alignas(cache_line_pair) std::array<Slot, slot_count> slots;
};

static_assert(sizeof(Page) == 4 * kib && sizeof(Body) <= Slot::room);

// A page, as one communicator knows it.
struct PageView {
    Page* page = nullptr;
    uint64_t base = 0;

    [[nodiscard]] Slot& slot(Phase phase) const { return page->slots[phase % slot_count]; }
    [[nodiscard]] uint64_t ticket(Phase phase) const { return base + phase + 1; }
    [[nodiscard]] Phase passed() const { return page->passed.load(std::memory_order_acquire) - base; }
};

}  // namespace comm::segment
