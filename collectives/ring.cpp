// Each block travels once round a ring that enters every host once. Bandwidth-optimal on two links, in size - 1 rounds.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::ring {
namespace {

// A block sets out from the rank after its owner, and each rank that it passes adds its own.
void reduce_scatter(Schedule& s, const Team& ring, const Blocks& in, Buffer work, Block result, Divisor divisor) {
    Block passing = in[ring.behind(1)];
    for (int hop = 1; hop < ring.size(); ++hop) {
        const bool home = hop == ring.size() - 1;
        const Block mine = in[ring.behind(hop + 1)];
        s.send(ring.ahead(1), passing);
        passing = home ? result : partial(s, work, mine, hop % 2);
        s.reduce(passing, divisor.hop(0, hop == 1 ? 0 : 1, home));
        s.operand(ring.behind(1));
        s.operand(mine);
        s.end_round();
    }
}

void allgather(Schedule& s, const Team& ring, Block mine, const Blocks& out) {
    for (int hop = 1; hop < ring.size(); ++hop) {
        s.send(ring.ahead(1), hop == 1 ? mine : out[ring.behind(hop - 1)]);
        if (hop == 1 && mine.buffer != Buffer::output) s.copy(mine, out[s.rank()]);
        s.receive(ring.behind(1), out[ring.behind(hop)]);
        s.end_round();
    }
}

}  // namespace

Cost cost(const CallView& call, Radix /*radix*/) {
    const Level level = call.far.size > 1 ? call.flat.shared_by(1) : call.flat;
    const int hops = call.size - 1;
    Traffic lap{.rounds = hops, .messages = 2.0 * hops, .blocks = 1.0 * hops};
    if (call.collective == CallKind::allreduce) return level.price(lap + lap, call.piece(call.size));
    if (call.collective == CallKind::reduce_scatter) lap.scratch = 2 * hops;
    return level.price(lap, call.bytes);
}

void write(Schedule& s, const CallView& call, Radix /*radix*/) {
    const int me = s.rank();
    const Team ring = Team::by_host(call.topology, me);
    if (call.collective == CallKind::allgather) return allgather(s, ring, call.contribution(me), call.outputs());
    if (call.collective == CallKind::reduce_scatter) {
        return reduce_scatter(s, ring, call.inputs(), Buffer::scratch, call.result(me), call.divisor());
    }
    const Blocks out(call.output(), call.size, s.row());
    reduce_scatter(s, ring, {call.input(), call.size, s.row()}, Buffer::output, out[me], call.divisor());
    allgather(s, ring, out[me], out);
}

}  // namespace comm::algorithms::ring
