#pragma once

#include <algorithm>
#include <deque>
#include <memory>

#include "lib/base/bytes.hpp"
#include "lib/memory/region.hpp"

namespace comm {

// The end of a stream that has been sent, but that the peer may yet turn out to lack. Offsets count from the stream's
// first byte.
class ReplayBuffer {
public:
    struct Run {
        Bytes bytes;
        bool in_place;   // still in the sender's own memory
        Region* region;  // of that memory, if it has one
    };

    [[nodiscard]] uint64_t begin() const { return begin_; }
    [[nodiscard]] uint64_t end() const { return end_; }

    // These append. Short copies share allocations of `least_capacity`, and `hold` keeps only a reference.
    void copy(Bytes bytes, size_t least_capacity);
    void hold(Bytes bytes, Region* region);
    // Forgets all before `offset`, also of what has yet to be appended.
    void trim(uint64_t offset);
    // Replaces every reference by a copy.
    void copy_held();
    [[nodiscard]] bool refers_below(uint64_t offset) const { return offset > std::max(begin_, copied_until_); }
    [[nodiscard]] bool refers_to_gpu() const;

    // The bytes from `offset` on, as far as they lie together.
    [[nodiscard]] Run from(uint64_t offset) const;

private:
    struct Piece {
        uint64_t end;
        Bytes bytes;
        Region* region = nullptr;
        std::unique_ptr<std::byte[]> copy = {};  // that holds `bytes`, unless they are the sender's own
        size_t capacity = 0;
    };

    static Piece copy_of(Bytes bytes, uint64_t end, size_t capacity);
    Bytes advance(Bytes bytes);

    std::deque<Piece> pieces_;
    uint64_t begin_ = 0;
    uint64_t end_ = 0;
    uint64_t copied_until_ = 0;
};

}  // namespace comm
