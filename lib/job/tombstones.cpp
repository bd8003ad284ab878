#include "lib/job/tombstones.hpp"

namespace comm {

// An id is a hash already, so its parts serve as the filter's indices.
void Tombstones::add(Messages tombstone, bool ordinary) {
    const uint64_t id = tombstone.front().communicator;
    if (!ordinary) among_others_.set(id % filter_bits).set(id / filter_bits % filter_bits);
    std::deque<Messages>& kept = ordinary ? ordinary_ : others_;
    kept.push_front(std::move(tombstone));
    if (kept.size() > most_kept) kept.pop_back();
}

Tombstones::Messages Tombstones::answer(uint64_t communicator) const {
    for (const std::deque<Messages>* const kept : {&others_, &ordinary_}) {
        for (const Messages& tombstone : *kept) {
            if (tombstone.front().communicator == communicator) return tombstone;
        }
    }
    const bool doubtful =
        among_others_[communicator % filter_bits] && among_others_[communicator / filter_bits % filter_bits];
    return {{communicator, ControlMessage::unknown_rank, Forgotten{!doubtful}}};
}

}  // namespace comm
