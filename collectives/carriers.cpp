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

// Calls `visit(owners)` for runs of ranks in which each rank of this host carries for one at most.
template <class Visit>
void for_each_batch(const Topology& topology, int rank, Visit visit) {
    const size_t count = topology.ranks_on(topology.host_of(rank)).size();
    for (auto rest = topology.by_host(); !rest.empty(); rest = rest.subspan(std::min(count, rest.size()))) {
        visit(rest.first(std::min(count, rest.size())));
    }
}

// Leaves the host's partial result for each owner with the carrier, in `sum(owner)`.
void reduce_to_carriers(Schedule& s, const CallView& call, const Blocks& in, auto sum, Division share) {
    const Topology& topology = call.topology;
    const int me = s.rank();
    const int here = topology.host_of(me);
    const auto neighbours = topology.ranks_on(here);
    for_each_batch(topology, me, [&](std::span<const int> owners) {
        SegmentStep* const step =
            topology.has_segment() ? &s.segment({static_cast<int>(owners.size()), call.bytes, true}) : nullptr;
        for (int part = 0; const int owner : owners) {
            if (const int to = carrier(topology, here, owner); to != me) {
                step != nullptr ? step->write(part, in[owner], to) : s.send(to, in[owner]);
            } else if (step != nullptr) {
                step->reduce(sum(owner), share);
                for (const int rank : neighbours) rank == me ? step->operand(in[owner]) : step->operand(rank, part);
            } else {
                s.reduce(sum(owner), share);
                for (const int rank : neighbours) rank == me ? s.operand(in[owner]) : s.operand(rank);
            }
            ++part;
        }
    });
}

void share_from_carriers(Schedule& s, const CallView& call, const Blocks& out) {
    const Topology& topology = call.topology;
    const int me = s.rank();
    const Team neighbours = Team::host(topology, me);
    for_each_batch(topology, me, [&](std::span<const int> owners) {
        SegmentStep* const step = topology.has_segment() ? &s.segment({.longest = call.bytes}) : nullptr;
        for (const int owner : owners) {
            if (const int from = carrier(topology, topology.host_of(me), owner); from != me) {
                step != nullptr ? step->read(from, 0, out[owner]) : s.receive(from, out[owner]);
            } else if (step != nullptr) {
                neighbours.append_others(step->readers);
                step->write_for_readers(out[owner]);
            } else {
                for (int distance = 1; distance < neighbours.size(); ++distance)
                    s.send(neighbours.ahead(distance), out[owner]);
            }
        }
    });
}

void reduce_scatter(Schedule& s, const CallView& call, const Blocks& in, Block result, Divisor divisor) {
    const Topology& topology = call.topology;
    const int me = s.rank();
    const int here = topology.host_of(me);
    const auto sum = [&](int owner) {
        return scratch(s, topology.place_of(owner) / static_cast<int>(topology.ranks_on(here).size()), in[owner].bytes);
    };

    reduce_to_carriers(s, call, in, sum, divisor.take(topology.largest_host(), false));
    s.end_round();

    for (const int owner : topology.by_host()) {
        if (owner != me && carrier(topology, here, owner) == me) s.send(owner, sum(owner));
    }
    s.reduce(result, divisor.rest());
    for (int host = 0; host < topology.host_count(); ++host) {
        host == here ? s.operand(sum(me)) : s.operand(carrier(topology, host, me));
    }
}

void allgather(Schedule& s, const CallView& call, Block mine, const Blocks& out) {
    const Topology& topology = call.topology;
    const int me = s.rank();
    const int here = topology.host_of(me);

    for (int distance = 1; distance < topology.host_count(); ++distance) {
        s.send(carrier(topology, (here + distance) % topology.host_count(), me), mine);
    }
    s.copy(mine, out[me]);
    for (const int owner : topology.by_host()) {
        if (owner != me && carrier(topology, here, owner) == me) s.receive(owner, out[owner]);
    }
    s.end_round();
    share_from_carriers(s, call, out);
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
    return overlap(call.bytes, call.within_host().price(within, call.bytes),
                   call.far.shared_by(fewest).price(between, call.bytes));
}

void write(Schedule& s, const CallView& call, Radix /*radix*/) {
    if (call.collective == CallKind::allgather) {
        return allgather(s, call, call.contribution(s.rank()), call.outputs());
    }
    reduce_scatter(s, call, call.inputs(), call.result(s.rank()), call.divisor());
}

}  // namespace comm::algorithms::carriers
