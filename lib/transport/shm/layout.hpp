// The memory that two ranks share: one channel each way. It starts as zeros.
#pragma once

#include <array>
#include <atomic>

#include "lib/base/bytes.hpp"
#include "lib/memory/mapping.hpp"
#include "lib/memory/spacing.hpp"
#include "lib/transport/link.hpp"

namespace comm::shm {

constexpr size_t cell_count = 64;
constexpr size_t largest_frame = 32 * kib;
constexpr size_t frame_ring = 8 * largest_frame;

enum class Placement : uint8_t { none, frame, zero_copy };

// Bytes of a message that lie outside its cell.
struct Body {
    uint64_t region;    // of a zero-copy send
    uint64_t position;  // in that region; for a frame, in the endless stream that the ring wraps
    uint64_t bytes;
};

// One message: a few bytes in the cache line that the receiver polls, then perhaps a body.
struct alignas(cache_line) Cell {
    static constexpr size_t room = 56;
    static constexpr size_t body_at = room - sizeof(Body);

    std::atomic<uint32_t> ticket;  // see `ticket_of`
    uint8_t length;                // of the bytes in `payload`
    Placement placement;
    alignas(8) std::array<std::byte, room> payload;
};

// Tells a cell's message from that of the lap before. It wraps in the second lap, so that every job tests that.
constexpr uint32_t ticket_of(uint64_t message) { return static_cast<uint32_t>(message - cell_count); }

struct Channel {
    // Written by the receiver, and read by the sender only when it runs short or awaits a zero-copy send.
    alignas(cache_line_pair) std::atomic<uint64_t> cells_consumed;
    std::atomic<uint64_t> frames_consumed;

    // Read with every message, and seldom written.
    alignas(cache_line_pair) std::atomic<bool> receiver_sleeps;
    std::atomic<bool> sender_sleeps;
    std::atomic<bool> sender_gave_up;
    std::atomic<uint64_t> proof;

    alignas(cache_line_pair) std::array<Cell, cell_count> cells;
    alignas(frame_spacing) std::array<std::byte, frame_ring> frames;
};

// One rank's signals. The peer may still have to read the one before the latest, so two digests are kept.
struct Signals {
    std::atomic<uint64_t> count;
    std::array<std::atomic<uint64_t>, 2> digests;
};

struct Shared {
    // Both ranks' signals share a cache line, so that the transfer that lets a rank write its own brings the other's.
    alignas(cache_line_pair) std::array<Signals, 2> signals;
    std::array<Channel, 2> channels;
};

inline Shared& shared_in(const Mapping& memory) { return *reinterpret_cast<Shared*>(memory.bytes().data()); }

static_assert(sizeof(Shared::signals) <= cache_line);
static_assert(sizeof(Cell) == cache_line && ByteStream::longest_head <= Cell::body_at);
static_assert(std::atomic<uint64_t>::is_always_lock_free, "an atomic with a lock cannot span processes");

}  // namespace comm::shm
