#pragma once

#include <algorithm>
#include <array>

#include "collectives/schedule.hpp"
#include "lib/base/bytes.hpp"
#include "lib/memory/mapping.hpp"

namespace comm {

// Where each slice of a schedule's blocks lies. Slice j of a block is bytes [j * width, (j + 1) * width) of each of
// its rows. Scratch memory holds only the slices in flight, packed, and is kept from call to call.
class Slicing {
public:
    // Without `scratch`, it uses host memory of its own.
    void reset(const Schedule& schedule, size_t width, const std::byte* input, std::byte* output,
               std::byte* scratch = nullptr);
    // The first half of `reset`: returns the bytes of scratch memory that it needs.
    size_t measure(const Schedule& schedule, size_t width);

    [[nodiscard]] size_t slices() const { return slices_; }

    [[nodiscard]] size_t bytes_in(const Block& block, size_t slice) const {
        if (slices_ == 1) return block.bytes;
        const size_t column = slice * width_;
        const size_t width = width_of(slice);
        return block.bytes / row_ * width + std::clamp(block.bytes % row_, column, column + width) - column;
    }

    // The contiguous run that begins `done` bytes into a slice of `total` bytes.
    [[nodiscard]] MutableBytes locate(const Block& block, size_t slice, size_t done, size_t total) const {
        if (done == total) return {};
        if (slices_ == 1) return {base_of(block) + block.offset + done, total - done};
        const size_t width = width_of(slice);
        const size_t row = done / width;
        const size_t start = block.buffer == Buffer::scratch
                                 ? (slice % scratch_slices_ * scratch_rows_ + block.offset / row_ + row) * width_
                                 : block.offset + row * row_ + slice * width_;
        return {base_of(block) + start + done % width, std::min(width - done % width, total - done)};
    }

    // Whether two blocks begin at the same byte, as those of a call in place may.
    [[nodiscard]] bool coincide(const Block& a, const Block& b) const {
        if (a.bytes == 0 || b.bytes == 0) return false;
        if (a.buffer == Buffer::scratch || b.buffer == Buffer::scratch) {
            return a.buffer == b.buffer && a.offset == b.offset;
        }
        return base_of(a) + a.offset == base_of(b) + b.offset;
    }

private:
    [[nodiscard]] size_t width_of(size_t slice) const { return std::min(width_, row_ - slice * width_); }
    [[nodiscard]] std::byte* base_of(const Block& block) const { return bases_[static_cast<size_t>(block.buffer)]; }

    std::array<std::byte*, 3> bases_{};
    size_t row_ = 0;
    size_t width_ = 0;
    size_t slices_ = 1;
    size_t scratch_rows_ = 0;
    size_t scratch_slices_ = 1;
    Mapping scratch_;
};

}  // namespace comm
