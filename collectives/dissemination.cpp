// The dissemination barrier, with any radix.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::dissemination {

// Each round multiplies by `radix` the number of ranks that this one has heard from.
void barrier(Schedule& s, const Team& team, int radix) {
    for (int heard = 1; heard < team.size(); heard *= radix) {
        const int reach = std::min(heard * radix, team.size());
        for (int distance = heard; distance < reach; distance += heard) s.signal(team.ahead(distance));
        for (int distance = heard; distance < reach; distance += heard) s.wait(team.behind(distance));
        s.end_round();
    }
}

Traffic traffic(int size, int radix) {
    const int rounds = levels(size, radix);
    const double peers = (rounds - 1) * (radix - 1) + divide_up(size, top_weight(size, radix)) - 1;
    return {.rounds = rounds, .messages = 2 * peers, .blocks = peers};
}

Cost cost(const CallView& call, Radix radix) { return call.flat.price(traffic(call.size, radix.near), 0); }

void write(Schedule& s, const CallView& /*call*/, Radix radix) { barrier(s, Team::everyone(s), radix.near); }

}  // namespace comm::algorithms::dissemination
