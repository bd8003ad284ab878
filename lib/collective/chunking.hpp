#pragma once

#include <algorithm>

#include "collectives/segment_step.hpp"
#include "lib/segment/ring.hpp"

namespace comm {

// How the parts of an even segment step are laid into slots. Chunk c holds bytes [c * width, (c + 1) * width) of each.
class Chunking {
public:
    Chunking() = default;
    // `longest` is of a part in this slice.
    Chunking(const SegmentStep::Layout& layout, size_t longest, size_t largest_frame)
        : parts_(static_cast<size_t>(layout.parts)),
          longest_(longest),
          width_(parts_ * round_up(longest, cache_line) <= largest_frame
                     ? longest
                     : largest_frame / parts_ / cache_line * cache_line),
          is_inline_(parts_ * round_up(layout.longest, word) <= segment::Slot::room) {}

    [[nodiscard]] size_t chunks() const { return chunks_of(longest_); }
    [[nodiscard]] size_t chunks_of(size_t bytes) const { return bytes <= width_ ? 1 : divide_up(bytes, width_); }
    [[nodiscard]] size_t width() const { return width_; }
    // Whether the data lies in the slot itself.
    [[nodiscard]] bool is_inline() const { return is_inline_; }
    // From one part to the next. Short parts share cache lines, and so cost their writer fewer.
    [[nodiscard]] size_t stride(size_t chunk) const {
        const size_t bytes = std::min(width_, longest_ - chunk * width_);
        return bytes < cache_line ? round_up(bytes, word) : round_up(bytes, cache_line);
    }
    [[nodiscard]] size_t bytes(size_t chunk) const { return parts_ * stride(chunk); }

private:
    static constexpr size_t word = sizeof(uint64_t);

    size_t parts_ = 0;
    size_t longest_ = 0;
    size_t width_ = 0;
    bool is_inline_ = false;
};

// Counts a part as sent to each of its readers, and if `copied`, as copied for the first of them.
inline void count_written(segment::Ring& ring, const SegmentStep& step, const SegmentStep::Part& part, size_t bytes,
                          bool copied) {
    const auto count = [&](Counters& counters) {
        counters.sent.add(bytes);
        counters.messages.add(1);
    };
    const bool for_one = part.reader != SegmentStep::Part::for_readers;
    if (copied && bytes > 0) ring.peer(for_one ? part.reader : step.readers.front()).counters().copied.add(bytes);
    if (for_one) return count(ring.peer(part.reader).counters());
    if (step.readers.size() == ring.peers().size()) return count(ring.counters_of_all());
    for (const int reader : step.readers) count(ring.peer(reader).counters());
}

}  // namespace comm
