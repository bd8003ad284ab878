#pragma once

#include <cstdint>

#include "lib/base/hash.hpp"
#include "lib/transport/link.hpp"
#include "lib/transport/rdma/protocol.hpp"

namespace comm::rdma {

// The barrier's bookkeeping for one peer. A slot holds the epoch, which counts the link's signals, in its low byte and
// the header's digest in the other seven. A peer is at most one epoch ahead, so a byte that wraps is enough.
class Epochs {
public:
    // What the next signal writes into the peer's slot, and the detail of its immediate.
    uint64_t next_slot(const StepHeader& header) { return pack(++sent_, header); }
    static uint32_t detail(const StepHeader& header) {
        return static_cast<uint32_t>(pack(0, header) >> (64 - detail_bits));
    }

    void announce(uint32_t detail) {
        ++announced_;
        announced_detail_ = detail;
    }

    Arrival take(uint64_t slot, const StepHeader& expected) {
        const auto epoch = static_cast<uint8_t>(taken_ + 1);
        // A peer may already be in the next barrier, so its slot can be ahead of us.
        if (slot == pack(epoch, expected) || static_cast<uint8_t>(slot - epoch) == 1) {
            taken_ = epoch;
            return Arrival::matching;
        }
        // A slot that differs may be half written, so only the immediate proves a mismatch.
        return announced_ == epoch && announced_detail_ != detail(expected) ? Arrival::different : Arrival::none;
    }

private:
    static uint64_t pack(uint8_t epoch, const StepHeader& header) {
        return mix(header.digest, header.bytes) << 8 | epoch;
    }

    uint8_t sent_ = 0;
    uint8_t taken_ = 0;
    uint8_t announced_ = 0;
    uint32_t announced_detail_ = 0;
};

}  // namespace comm::rdma
