// Long reductions on a host's segment: each rank reduces one piece, and the pieces are collected.
#include "collectives/algorithms.hpp"

namespace comm::algorithms {
namespace segment_scatter {

Cost cost(const CallView& call, Radix /*radix*/) {
    Traffic collection = segment::allgather_traffic(call.size);
    if (call.collective == CallKind::reduce) {
        collection.mean = 2;
        collection.scratch = 2;
    }
    return call.segment(call.size - 1).price(segment::alltoall_traffic(call.size) + collection, call.piece(call.size));
}

void write(Schedule& s, const CallView& call, Radix /*radix*/) {
    const int me = s.rank();
    const Team all = Team::everyone(s);
    const Blocks in(call.input(), call.size, s.row());
    const Blocks out(call.output(), call.size, s.row());
    const Block mine = partial(s, call.accumulator(me).buffer, in[me], 0);
    segment::reduce_scatter(s, all, {call.size - 1, s.row()}, in, mine, call.size);
    s.end_round();
    if (call.collective == CallKind::reduce) return segment::gather(s, all, call.shape.root, s.row(), mine, out);
    segment::allgather(s, all, s.row(), mine, out);
}

}  // namespace segment_scatter

// The same within each NUMA node, with an allreduce of each piece between the nodes in the middle. Only one partial
// result then leaves a node, and not one for each of its ranks.
namespace segment_nodes {

Cost cost(const CallView& call, Radix /*radix*/) {
    const Domains& domains = call.topology.domains();
    const int widest = domains.widest(Domain::rank, Domain::node);
    const int nodes = domains.widest(Domain::node, Domain::host);
    const Traffic traffic =
        segment::alltoall_traffic(widest) + segment::allgather_traffic(nodes) + segment::allgather_traffic(widest);
    return call.segment(widest - 1, 1).price(traffic, call.piece(domains.smallest_node()));
}

void write(Schedule& s, const CallView& call, Radix /*radix*/) {
    const Domains& domains = call.topology.domains();
    const Team node(domains.ranks(Domain::node, s.rank()), s.rank());
    const int parts = domains.widest(Domain::rank, Domain::node) - 1;
    const Blocks in(call.input(), node.size(), s.row());
    const Blocks out(call.output(), node.size(), s.row());
    const Block piece = out[node.index()];
    Divisor divisor = call.divisor();

    segment::reduce_scatter(s, node, {parts, s.row()}, in, piece, divisor.take(parts + 1, false));
    s.end_round();
    if (node.index() < domains.smallest_node()) {
        std::vector<int> lane;
        domains.for_each_within(Domain::node, Domain::host, s.rank(),
                                [&](auto ranks) { lane.push_back(ranks[static_cast<size_t>(node.index())]); });
        segment::allreduce(s, Team(lane, s.rank()), s.row(), piece, piece, divisor.left());
    } else {
        s.segment({.longest = s.row(), .reduces = true});
    }
    s.end_round();
    segment::allgather(s, node, s.row(), piece, out);
}

}  // namespace segment_nodes
}  // namespace comm::algorithms
