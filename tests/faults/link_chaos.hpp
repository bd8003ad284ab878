// Rounds that break a link at a random moment of random calls, all in one job. No call may fail, and every result must
// be right to the bit. LINK_CHAOS_ROUNDS and LINK_CHAOS_SEED (of the first round) choose what runs.
#pragma once

#include <functional>
#include <vector>

#include "tests/harness/ranks.hpp"

namespace faults {

struct LinkFault {
    const char* name;
    std::vector<int> victims;  // the ranks that it can befall
    // Runs on another thread of the victim, and says whether it found anything to break.
    std::function<bool(int victim, size_t choice)> strike;
    // Runs there when the round's calls have ended.
    std::function<void(int victim)> mend = {};
};

struct LinkChaos {
    std::vector<LinkFault> faults;
    unsigned rounds;
    size_t largest;  // bytes in a buffer
    // Runs on every rank after each fifth round, and after the last.
    std::function<void(harness::Rank&)> check_mended = {};
};

void run_link_chaos(harness::Job job, const LinkChaos& chaos);

}  // namespace faults
