// Recursive exchange: recursive doubling with any radix, and with no extra rounds for a size that is not its power.

#include "collectives/algorithms.hpp"

namespace comm::algorithms::exchange {

// The team is cut into parts whose sizes differ by at most one, and all members of a part hold the same partial result.
// A round joins `radix` neighbouring parts: each member takes every other part's result from its own counterpart there.
// All combine the same operands in the same order, and so get the same bits.
void allreduce(Schedule& s, const Team& team, int radix, Block in, Block out, Divisor divisor) {
    const int64_t size = team.size();
    for (int parts = top_weight(team.size(), radix) * radix; parts > 1; parts /= radix) {
        const auto start = [&](int part) { return static_cast<int>(divide_up<int64_t>(part * size, parts)); };
        const auto members = [&](int part) { return start(part + 1) - start(part); };
        const auto mine = static_cast<int>(int64_t{team.index()} * parts / size);
        const int first = mine - mine % radix;
        const int place = team.index() - start(mine);

        for (int distance = 1; distance < radix; ++distance) {
            const int part = first + (mine + distance) % radix;
            for (int to = place; to < members(part); to += members(mine)) s.send(team.rank(start(part) + to), in);
        }
        s.reduce(out, divisor.take(radix, parts == radix));
        for (int part = first; part < first + radix; ++part) {
            if (part == mine) {
                s.operand(in);
            } else if (members(part) > 0) {
                s.operand(team.rank(start(part) + place % members(part)));
            }
        }
        s.end_round();
        in = out;
    }
}

Cost cost(const CallView& call, Radix radix) {
    Cost cost = call.flat.price(dissemination::traffic(call.size, radix.near), call.bytes);
    cost.last_resort = call.bytes >= long_vector;
    return cost;
}

void write(Schedule& s, const CallView& call, Radix radix) {
    allreduce(s, Team::everyone(s), radix.near, call.input(), call.output(), call.divisor());
}

}  // namespace comm::algorithms::exchange
