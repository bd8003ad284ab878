#include "tests/faults/chaos/round.hpp"

#include <fmt/core.h>

#include "tests/faults/chaos/write_trap.hpp"

namespace faults {
namespace {

constexpr size_t aims = static_cast<size_t>(Phase::outside);

// About how many allocations a rank makes in each phase. A countdown that outlasts its phase strikes in a later one.
constexpr std::array<int, aims> usual_allocations{600, 60, 60, 400, 40};

}  // namespace

Round::Round(unsigned round_seed, std::span<const Fault> faults)
    : random_(round_seed),
      seed(round_seed),
      fault(faults[seed % faults.size()]),
      aim(static_cast<Phase>((seed / faults.size() + seed % faults.size()) % aims)) {
    if (aim == Phase::shrink && pick(2) == 0) casualty = (victim + 1 + pick(size - 1)) % size;
    if (casualty < 0 && pick(4) == 0) miscounter = pick(size);
    if (aim == Phase::call) passed_over = pick(3 * calls_in_a_row);
    if (aim == Phase::destroy) passed_over = pick(2);  // the part's, or else the last ones

    // A call on the segment may allocate nothing.
    if (fails_allocations() || (aim != Phase::call && pick(2) == 0)) {
        allocations = 1 + pick(usual_allocations.at(static_cast<size_t>(aim)));
    } else if (can_trap_writes && fault == Fault::kill && aim == Phase::call && pick(3) > 0) {
        hosts = 1;
        pages = 1 + pick(2 << pick(5));
    } else {
        const bool brief = aim != Phase::init && aim != Phase::shrink;
        delay = microseconds(5 + pick((brief ? 16 : 128) << pick(7)));
    }
    duration = microseconds(pick(fault == Fault::suspend_job ? 1'500'000 : 3'000'000));
    if (fault == Fault::suspend_job) duration += short_timeout;
}

std::string Round::description() const {
    const std::string countdown = allocations ? fmt::format("{} allocations", *allocations)
                                  : pages     ? fmt::format("{} pages", *pages)
                                              : fmt::format("{} us", delay.count());
    return fmt::format("{} for rank {} of {} on {} hosts, {} into {} {}{}{}", name_of(fault), victim, size, hosts,
                       countdown, name_of(aim), passed_over + 1,
                       casualty < 0 ? "" : fmt::format(", after the death of rank {}", casualty),
                       miscounter < 0 ? "" : fmt::format(", with a wrong count from rank {}", miscounter));
}

}  // namespace faults
