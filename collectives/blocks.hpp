#pragma once

#include <algorithm>
#include <span>

#include "collectives/planner.hpp"
#include "collectives/schedule.hpp"

namespace comm::algorithms {

// A buffer as one block for each member of a team. Indices count round the team.
class Blocks {
public:
    // `whole` in blocks of `each` bytes. Where it runs out, they are short or empty.
    Blocks(Block whole, int count, size_t each) : whole_(whole), count_(count), each_(each) {}
    Blocks(Buffer buffer, std::span<const Extent> extents)
        : whole_{buffer, 0, 0}, count_(static_cast<int>(extents.size())), extents_(extents) {}

    [[nodiscard]] Block operator[](int index) const { return run(index, 1); }

    // Neighbouring blocks as one, within a run that `for_each_run` gave.
    [[nodiscard]] Block run(int first, int count) const {
        const auto index = static_cast<size_t>(first % count_);
        if (!extents_.empty()) return {whole_.buffer, extents_[index].offset, extents_[index].bytes};
        const size_t start = std::min(index * each_, whole_.bytes);
        const size_t bytes = std::min(static_cast<size_t>(count) * each_, whole_.bytes - start);
        return {whole_.buffer, whole_.offset + start, bytes};
    }

    // Cuts `count` blocks from `first` on into runs that one step can carry, alike on every rank, and calls
    // `visit(blocks before the run, blocks in it)`. A run ends with the buffer, and an uneven block goes alone.
    template <class Visit>
    void for_each_run(int first, int count, Visit visit) const {
        for (int done = 0; done < count;) {
            const int length = extents_.empty() ? std::min(count - done, count_ - (first + done) % count_) : 1;
            visit(done, length);
            done += length;
        }
    }

private:
    Block whole_;
    int count_;
    size_t each_ = 0;
    std::span<const Extent> extents_;
};

inline Block scratch(const Schedule& s, int row, size_t bytes) {
    return {Buffer::scratch, static_cast<size_t>(row) * s.row(), bytes};
}

// Where the partial result for `block` is kept: at the same place in the output, or from `row` on in scratch.
inline Block partial(const Schedule& s, Buffer work, Block block, int row) {
    return work == Buffer::scratch ? scratch(s, row, block.bytes) : Block{work, block.offset, block.bytes};
}

}  // namespace comm::algorithms
