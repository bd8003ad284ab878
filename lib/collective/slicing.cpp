#include "lib/collective/slicing.hpp"

#include "lib/base/bytes.hpp"

namespace comm {

Slicing::Slicing(const Schedule& schedule, size_t width)
    : row_(schedule.row()), width_(width), slices_(width == 0 || row_ <= width ? 1 : divide_up(row_, width)) {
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
    scratch_slices_ = std::min(slices_, static_cast<size_t>(last_round - first_round) + 1);
    scratch_bytes_ = scratch_slices_ * scratch_rows_ * width_;
}

}  // namespace comm
