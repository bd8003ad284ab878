#include "lib/collective/short_path.hpp"

#include <algorithm>

namespace comm {

bool is_short(const Schedule& schedule) {
    const auto fits = [](const Block& block) {
        return block.bytes <= Link::longest_short && block.buffer != Buffer::scratch;
    };
    int last_round_that_waits = -1;
    for (const Step& step : schedule.steps()) {
        const bool outbound = step.kind == Step::Kind::send || step.kind == Step::Kind::signal;
        if (outbound && step.round == last_round_that_waits) return false;
        if (!outbound && step.kind != Step::Kind::copy) last_round_that_waits = step.round;
        if (!fits(step.block) || !std::ranges::all_of(schedule.operands(step), fits, &Operand::block)) return false;
    }
    return true;
}

}  // namespace comm
