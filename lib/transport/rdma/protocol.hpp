// What travels on the queue pairs of an RDMA connection. Any change here needs a new wire version.
#pragma once

#include <array>
#include <cstdint>

#include "lib/base/bytes.hpp"
#include "lib/transport/rdma/port.hpp"

namespace comm::rdma {

// A message is one SEND into a cell of the peer's shared receive queue: a header, then a payload.
constexpr size_t cell_bytes = 4 * kib;
constexpr size_t frame_bytes = 64 * kib;

enum class Kind : uint8_t {
    eager,    // the payload is the stream from `offset` on; the `length` bytes after it wait for a grant
    written,  // the writes before this message have put `length` bytes from `offset` on where they were granted
    grants,   // the payload is grants, perhaps none
};

// A set of a connection's rails.
using RailMask = uint8_t;
static_assert(most_rails <= 8 * sizeof(RailMask));

// Offsets and credits are cumulative, so messages may overtake each other.
struct Header {
    uint64_t channel;
    uint64_t offset : 56;
    uint64_t kind : 7;
    uint64_t wants_ack : 1;  // as soon as all up to this message's end has arrived
    uint64_t received : 56;  // of the stream in the other direction
    uint64_t rails : 8;      // that can read the bytes which wait for a grant
    uint32_t credit;         // the cost of the eager messages that have been read
    uint32_t length;
};
static_assert(sizeof(Header) == 32);
constexpr uint64_t offset_mask = (uint64_t{1} << 56) - 1;

constexpr size_t longest_payload = cell_bytes - sizeof(Header);
constexpr size_t longest_range = 1024 * mib;  // of a request or a grant

// A channel may have sent this much in eager messages that have not been read.
constexpr uint32_t eager_window = 256 * kib;
constexpr uint32_t eager_cost(size_t payload) { return payload == 0 ? 0 : static_cast<uint32_t>(payload + cache_line); }

// Where a range of the stream may be written. With no rails, it is to come in eager messages.
struct Grant {
    uint64_t offset;
    uint64_t address;
    uint32_t length;
    uint32_t rails;
    std::array<uint32_t, most_rails> keys;

    [[nodiscard]] uint64_t end() const { return offset + length; }
};

}  // namespace comm::rdma
