// What the two ends of an RDMA link agree on. Any change here needs a new wire version.
#pragma once

#include <array>
#include <cstdint>

#include "lib/base/bytes.hpp"
#include "lib/transport/rdma/port.hpp"

namespace comm::rdma {

// Each end has a send buffer and a receive buffer of one layout: a page of single slots, then the frames of each size
// class. A write goes from a place in the one to the same place in the peer's other.
constexpr size_t grant_offset = 0;
constexpr size_t epoch_offset = 128;
constexpr size_t probe_offset = 192;

// The frames of a class are used in turn.
struct FrameClass {
    size_t start;
    size_t bytes;
    size_t count;
    size_t credit_batch;  // credits go out alone once this many are owed

    [[nodiscard]] constexpr size_t offset(uint64_t turn) const { return start + turn % count * bytes; }
    [[nodiscard]] constexpr size_t end() const { return start + count * bytes; }
};

constexpr FrameClass small_frames{4 * kib, 4 * kib, 32, 16};
constexpr FrameClass large_frames{small_frames.end(), 64 * kib, 8, 2};
constexpr std::array frame_classes{small_frames, large_frames};
constexpr size_t buffer_bytes = large_frames.end();

constexpr size_t class_of(size_t bytes) { return bytes <= small_frames.bytes ? 0 : 1; }

// A number for each size class.
using PerClass = std::array<uint64_t, frame_classes.size()>;

// Rails overtake each other, so frames carry their place in the stream, modulo this.
constexpr size_t window = 64;
static_assert(small_frames.count + large_frames.count <= window);

enum class Kind : uint8_t {
    data,     // a frame of the stream; the detail is its place
    request,  // the same, but its last 8 bytes are the length of a body that waits for a grant
    grant,    // the grant slot holds the answer to a request
    granted,  // bytes that went straight to a granted range
    signal,   // the epoch slot has changed; the detail is some bits of the header
    credits,  // nothing but credits
};

constexpr unsigned detail_bits = 19;

// The immediate of every write. Credits are frames of the other direction that have been emptied since the last write.
struct Immediate {
    uint32_t kind : 3;
    uint32_t small_credits : 6;
    uint32_t large_credits : 4;
    uint32_t detail : detail_bits;
};
static_assert(sizeof(Immediate) == sizeof(uint32_t) && small_frames.count < 64 && large_frames.count < 16);

// Where the next bytes of a requested write may go. A length of zero sends all the rest to frames.
struct Grant {
    uint64_t region_address;
    uint64_t region_bytes;
    uint64_t offset;
    uint64_t length;
    std::array<uint32_t, most_rails> keys;

    [[nodiscard]] constexpr bool fits(uint64_t requested) const {
        return length <= requested && offset <= region_bytes && length <= region_bytes - offset;
    }
};
static_assert(grant_offset + sizeof(Grant) <= epoch_offset);

}  // namespace comm::rdma
