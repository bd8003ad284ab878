#pragma once

#include <algorithm>

#include "collectives/planner.hpp"
#include "lib/base/bytes.hpp"

namespace comm {

// Where each slice of a schedule's blocks lies. Slice j of a block is bytes [j * width, (j + 1) * width) of each of
// its rows. Scratch memory holds only the slices in flight, packed.
class Slicing {
public:
    Slicing() = default;
    Slicing(const Schedule& schedule, size_t width, size_t lag)
        : row_(schedule.row()),
          width_(width),
          slices_(width == 0 || row_ <= width ? 1 : divide_up(row_, width)),
          lag_(std::min(lag, slices_)) {
        int first_round = 0;
        int last_round = 0;
        schedule.for_each_block([&](const Block& block, int round) {
            if (block.buffer != Buffer::scratch) return;
            if (scratch_bytes_ == 0) first_round = round;
            last_round = round;
            scratch_bytes_ = std::max(scratch_bytes_, block.offset + block.bytes);
        });
        if (slices_ == 1) return;
        scratch_rows_ = divide_up(scratch_bytes_, row_);
        scratch_slices_ = std::min(slices_, lag_ * (static_cast<size_t>(last_round - first_round) + 1));
        scratch_bytes_ = scratch_slices_ * scratch_rows_ * width_;
    }

    [[nodiscard]] size_t slices() const { return slices_; }
    [[nodiscard]] size_t width() const { return width_; }  // if there are several
    [[nodiscard]] size_t scratch_slices() const { return scratch_slices_; }
    [[nodiscard]] size_t lag() const { return lag_; }
    [[nodiscard]] size_t scratch_bytes() const { return scratch_bytes_; }

    [[nodiscard]] size_t bytes_in(const Block& block, size_t slice) const {
        if (slices_ == 1) return block.bytes;
        const size_t column = slice * width_;
        const size_t width = width_of(slice);
        return block.bytes / row_ * width + std::clamp(block.bytes % row_, column, column + width) - column;
    }

    // In the block's buffer, the contiguous run that begins `done` bytes into a slice of `total` bytes.
    [[nodiscard]] Extent locate(const Block& block, size_t slice, size_t done, size_t total) const {
        if (slices_ == 1) return {block.offset + done, total - done};
        const size_t width = width_of(slice);
        const size_t row = done / width;
        const size_t start = block.buffer == Buffer::scratch
                                 ? (slice % scratch_slices_ * scratch_rows_ + block.offset / row_ + row) * width_
                                 : block.offset + row * row_ + slice * width_;
        return {start + done % width, std::min(width - done % width, total - done)};
    }

private:
    [[nodiscard]] size_t width_of(size_t slice) const { return std::min(width_, row_ - slice * width_); }

    size_t row_ = 0;
    size_t width_ = 0;
    size_t slices_ = 1;
    size_t lag_ = 1;
    size_t scratch_rows_ = 0;
    size_t scratch_slices_ = 1;
    size_t scratch_bytes_ = 0;
};

}  // namespace comm
