#pragma once

#include "tests/faults/chaos/round.hpp"
#include "tests/faults/hosts.hpp"

namespace faults {

// One rank's program in a round: init, calls, a split, calls on the part, its destroy, more calls, and then shrinks
// until the survivors get through their calls. A failure skips to the shrink. It checks each result and each error.
void play_rank(const Round& round, Board& board, Process& self, const Hosts* hosts);

}  // namespace faults
