#include "lib/collective/slicing.hpp"

#include <bit>

namespace comm {

size_t Slicing::measure(const Schedule& schedule, size_t width) {
    row_ = schedule.row();
    width_ = width;
    slices_ = width == 0 || row_ <= width ? 1 : divide_up(row_, width);

    size_t scratch_end = 0;
    int first_round = 0;
    int last_round = 0;
    const auto note = [&](const Block& block, int round) {
        if (block.buffer != Buffer::scratch) return;
        if (scratch_end == 0) first_round = round;
        last_round = round;
        scratch_end = std::max(scratch_end, block.offset + block.bytes);
    };
    for (const Step& step : schedule.steps()) {
        note(step.block, step.round);
        for (const Operand& operand : schedule.operands(step)) note(operand.block, step.round);
    }

    size_t scratch_bytes = scratch_end;
    if (slices_ > 1) {
        scratch_rows_ = divide_up(scratch_end, row_);
        scratch_slices_ = std::min(slices_, static_cast<size_t>(last_round - first_round) + 1);
        scratch_bytes = scratch_slices_ * scratch_rows_ * width_;
    }
    return scratch_bytes;
}

void Slicing::reset(const Schedule& schedule, size_t width, const std::byte* input, std::byte* output,
                    std::byte* scratch) {
    const size_t scratch_bytes = measure(schedule, width);
    if (scratch == nullptr && scratch_bytes > scratch_.bytes().size()) scratch_ = Mapping(std::bit_ceil(scratch_bytes));
    // A schedule writes the input only when the call is in place.
    bases_ = {const_cast<std::byte*>(input), output, scratch != nullptr ? scratch : scratch_.bytes().data()};
}

}  // namespace comm
