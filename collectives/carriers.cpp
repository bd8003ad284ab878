// The two-level reduce-scatter and allgather. On each host one rank is the carrier of a block, and alone exchanges it
// with the block's owner, so that it crosses the host's link once. The ranks of a host are carriers by turns.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::carriers {
namespace {

// On the owner's own host, this is the owner.
int carrier(const Topology& topology, int host, int owner) {
    const auto ranks = topology.ranks_on(host);
    const auto count = static_cast<int>(ranks.size());
    const int turn = (topology.place_of(owner) - topology.place_of(ranks[0])) % count;
    return ranks[static_cast<size_t>(turn < 0 ? turn + count : turn)];
}

void reduce_scatter(Schedule& s, const Topology& topology, const Blocks& in, Block result, Divisor divisor) {
    const int me = s.rank();
    const int here = topology.host_of(me);
    const auto neighbours = topology.ranks_on(here);
    const auto sum = [&](int owner) {
        return scratch(s, topology.place_of(owner) / static_cast<int>(neighbours.size()), in[owner].bytes);
    };

    const double share = divisor.take(topology.largest_host(), false);
    for (const int owner : topology.by_host()) {
        if (const int to = carrier(topology, here, owner); to != me) {
            s.send(to, in[owner]);
            continue;
        }
        s.reduce(sum(owner), share);
        for (const int rank : neighbours) rank == me ? s.operand(in[owner]) : s.operand(rank);
    }
    s.end_round();

    for (const int owner : topology.by_host()) {
        if (owner != me && carrier(topology, here, owner) == me) s.send(owner, sum(owner));
    }
    s.reduce(result, divisor.left());
    for (int host = 0; host < topology.host_count(); ++host) {
        host == here ? s.operand(sum(me)) : s.operand(carrier(topology, host, me));
    }
}

void allgather(Schedule& s, const Topology& topology, Block mine, const Blocks& out) {
    const int me = s.rank();
    const int here = topology.host_of(me);
    const Team neighbours = Team::host(topology, me);

    for (int distance = 1; distance < topology.host_count(); ++distance) {
        s.send(carrier(topology, (here + distance) % topology.host_count(), me), mine);
    }
    s.copy(mine, out[me]);
    for (const int owner : topology.by_host()) {
        if (owner != me && carrier(topology, here, owner) == me) s.receive(owner, out[owner]);
    }
    s.end_round();

    for (const int owner : topology.by_host()) {
        if (const int from = carrier(topology, here, owner); from != me) {
            s.receive(from, out[owner]);
            continue;
        }
        for (int distance = 1; distance < neighbours.size(); ++distance) s.send(neighbours.ahead(distance), out[owner]);
    }
}

}  // namespace

Cost cost(const CallView& call, Radix /*radix*/) {
    const int fewest = call.topology.smallest_host();
    const double carried = divide_up(call.size, fewest);
    const double passed = call.size - 1.0 * call.size / call.near.size;
    const Traffic within{.rounds = 1, .messages = 2 * passed, .blocks = passed};
    const Traffic between{.rounds = 1,
                          .messages = 2 * (carried - 1),
                          .blocks = carried - 1,
                          .scratch = call.collective == CallKind::reduce_scatter ? 2 * carried : 0};
    return overlap(call.bytes, call.near.price(within, call.bytes),
                   call.far.shared_by(fewest).price(between, call.bytes));
}

void write(Schedule& s, const CallView& call, Radix /*radix*/) {
    if (call.collective == CallKind::allgather) {
        return allgather(s, call.topology, call.contribution(s.rank()), call.outputs());
    }
    reduce_scatter(s, call.topology, call.inputs(), call.result(s.rank()), call.divisor());
}

}  // namespace comm::algorithms::carriers
