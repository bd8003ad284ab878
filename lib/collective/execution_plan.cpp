#include "lib/collective/execution_plan.hpp"

#include "lib/transport/link.hpp"

namespace comm {
namespace {

ptrdiff_t start_of(const Block& block, ptrdiff_t shift) {
    return static_cast<ptrdiff_t>(block.offset) + (block.buffer == Buffer::output ? shift : 0);
}

ptrdiff_t end_of(const Block& block, ptrdiff_t shift) {
    return start_of(block, shift) + static_cast<ptrdiff_t>(block.bytes);
}

}  // namespace

bool coincide(const Block& a, const Block& b, ptrdiff_t shift) {
    return a.bytes > 0 && b.bytes > 0 && (a.buffer == Buffer::scratch) == (b.buffer == Buffer::scratch) &&
           start_of(a, shift) == start_of(b, shift);
}

void ExecutionPlan::prepare(const Plan& plan) {
    algorithm_ = plan.algorithm;
    slicing_ = {schedule, plan.slice, plan.lag};
    grants_ = plan.grants;
    mixes_levels_ = plan.mixes_levels;
    overlaps_shift_.reset();
    overlaps_.reserve(schedule.steps().size());
    span_ = 0;
    is_short_ = slicing_.slices() == 1;
    schedule.for_each_block([this](const Block& block, int /*round*/) {
        is_short_ &= block.bytes <= ByteStream::longest_short && block.buffer != Buffer::scratch;
        if (block.buffer != Buffer::scratch)
            span_ = std::max(span_, static_cast<ptrdiff_t>(block.offset + block.bytes));
    });
    for (int last_round_that_waits = -1; const Step& step : schedule.steps()) {
        if (step.kind == Step::Kind::segment)
            is_short_ &= step.block.bytes <= ByteStream::longest_short && !schedule.segment_step(step).layout.uneven;
        is_short_ &= !step.outbound() || step.round != last_round_that_waits;
        if (!step.outbound() && step.kind != Step::Kind::copy) last_round_that_waits = step.round;
    }
}

const std::vector<bool>& ExecutionPlan::overlaps(ptrdiff_t shift) {
    if (std::abs(shift) > span_) shift = span_;  // all buffers that lie apart are alike
    if (shift == overlaps_shift_) return overlaps_;
    const std::span<const Step> steps = schedule.steps();
    overlaps_.assign(steps.size(), false);
    for (size_t reduce = 0, first = 0; reduce < steps.size(); ++reduce) {
        if (steps[reduce].round != steps[first].round) first = reduce;
        if (steps[reduce].kind != Step::Kind::reduce) continue;
        for (size_t send = first; send < steps.size() && steps[send].round == steps[first].round; ++send) {
            if (steps[send].kind == Step::Kind::send && coincide(steps[send].block, steps[reduce].block, shift)) {
                overlaps_[send] = overlaps_[reduce] = true;
            }
        }
    }
    if (grants_) find_early_grants(shift);
    overlaps_shift_ = shift;
    return overlaps_;
}

// Only a receive lets the peer write this rank's buffers. Scratch is never free early, since slices take turns in it.
void ExecutionPlan::find_early_grants(ptrdiff_t shift) {
    const std::span<const Step> steps = schedule.steps();
    grants_early_.assign(steps.size(), true);
    for (size_t i = 0; i < steps.size(); ++i) {
        const Step& receive = steps[i];
        if (receive.kind != Step::Kind::receive) continue;
        const auto touches = [&](const Block& block) {
            return block.buffer != Buffer::scratch && start_of(block, shift) < end_of(receive.block, shift) &&
                   start_of(receive.block, shift) < end_of(block, shift);
        };
        const auto uses_it = [&](const Step& step) {
            bool uses = false;
            schedule.for_each_block(step, [&](const Block& block) { uses |= touches(block); });
            return uses;
        };
        grants_early_[i] =
            receive.block.buffer != Buffer::scratch &&
            std::ranges::none_of(std::ranges::equal_range(steps, receive.round - 1, {}, &Step::round), uses_it);
    }
}

}  // namespace comm
