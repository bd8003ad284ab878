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
    segment::reduce_scatter(s, all, {call.size - 1, s.row()}, in, mine, call.divisor().rest());
    s.end_round();
    if (call.collective == CallKind::reduce) return segment::gather(s, all, call.shape.root, s.row(), mine, out);
    segment::allgather(s, all, s.row(), mine, out);
}

}  // namespace segment_scatter

// The same within each NUMA node, with a reduction of each piece between the nodes in the middle. Only one partial
// result then leaves a node, and not one for each of its ranks.
namespace segment_nodes {
namespace {

// Ranks with the same `index` in their nodes hold the same piece. Only the root's node needs the result of a reduce.
void reduce_between_nodes(Schedule& s, const CallView& call, int index, Block piece, const Divisor& divisor) {
    const Domains& domains = call.topology.domains();
    const int me = s.rank();
    const bool rooted = call.collective == CallKind::reduce;
    SegmentStep& step = s.segment({.longest = s.row(), .reduces = true});
    if (index >= domains.smallest_node()) return;
    const auto holder = [&](std::span<const int> node) { return node[static_cast<size_t>(index)]; };
    if (rooted && !domains.share(Domain::node, me, call.shape.root)) {
        return step.write(0, piece, holder(domains.ranks(Domain::node, call.shape.root)));
    }
    step.reduce(piece, divisor.rest());
    domains.for_each_within(Domain::node, Domain::host, me, [&](std::span<const int> node) {
        if (holder(node) == me) return step.operand(piece);
        step.operand(holder(node), 0);
        if (!rooted) step.readers.push_back(holder(node));
    });
    step.write_for_readers(piece);
}

void gather_in_node(Schedule& s, const CallView& call, const Team& node, Block piece, const Blocks& out) {
    const int root = call.shape.root;
    SegmentStep& step = s.segment({.longest = s.row()});
    if (!call.topology.domains().share(Domain::node, s.rank(), root)) return;
    if (s.rank() != root) return step.write(0, piece, root);
    for (int distance = 1; distance < node.size(); ++distance) {
        step.read(node.ahead(distance), 0, out[node.index() + distance]);
    }
}

}  // namespace

Cost cost(const CallView& call, Radix /*radix*/) {
    const Domains& domains = call.topology.domains();
    const int widest = domains.widest(Domain::rank, Domain::node);
    const int nodes = domains.widest(Domain::node, Domain::host);
    Traffic traffic =
        segment::alltoall_traffic(widest) + segment::allgather_traffic(nodes) + segment::allgather_traffic(widest);
    if (call.collective == CallKind::reduce) traffic.scratch = 3;
    return call.segment(widest - 1, 1).price(traffic, call.piece(domains.smallest_node()));
}

void write(Schedule& s, const CallView& call, Radix /*radix*/) {
    const Domains& domains = call.topology.domains();
    const Team node(domains.ranks(Domain::node, s.rank()), s.rank());
    const int parts = domains.widest(Domain::rank, Domain::node) - 1;
    const Blocks in(call.input(), node.size(), s.row());
    const Blocks out(call.output(), node.size(), s.row());
    const Block piece = partial(s, call.accumulator(s.rank()).buffer, in[node.index()], 0);
    Divisor divisor = call.divisor();

    segment::reduce_scatter(s, node, {parts, s.row()}, in, piece, divisor.take(parts + 1, false));
    s.end_round();
    reduce_between_nodes(s, call, node.index(), piece, divisor);
    s.end_round();
    if (call.collective == CallKind::reduce) return gather_in_node(s, call, node, piece, out);
    segment::allgather(s, node, s.row(), piece, out);
}

}  // namespace segment_nodes
}  // namespace comm::algorithms
