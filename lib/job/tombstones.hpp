#pragma once

#include <bitset>
#include <deque>

#include "lib/job/control_message.hpp"

namespace comm {

// What a process answers about the communicators that it no longer has, in bounded memory. An ordinary one was made,
// and destroyed without a shrink. The others are kept apart, since a wrong answer about a shrink could split the job.
class Tombstones {
public:
    using Messages = std::vector<ControlMessage>;

    void add(Messages tombstone, bool ordinary);
    [[nodiscard]] Messages answer(uint64_t communicator) const;

private:
    static constexpr size_t most_kept = 32;  // of each kind
    static constexpr size_t filter_bits = 1 << 15;

    std::deque<Messages> ordinary_;
    std::deque<Messages> others_;
    std::bitset<filter_bits> among_others_;  // a Bloom filter of all there have been
};

}  // namespace comm
