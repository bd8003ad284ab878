// One round on a host's segment: every block is written once, and read by each rank that needs it. A reduction has all
// ranks as operands, in rank order. Blocks that only one rank needs may also go to other hosts, straight over links.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::segment {
namespace {

// A slot has a part for each other member of the team, by its distance from the writer.
void write_for_each(SegmentStep& step, const Team& team, const Blocks& in, auto index_of) {
    for (int distance = 1; distance < team.size(); ++distance) {
        step.write(distance - 1, in[index_of(distance)], team.ahead(distance));
    }
}

int part_from(const Team& team, int writer) { return team.distance_from(writer) - 1; }

void alltoall(Schedule& s, const Team& host, const SegmentStep::Layout& layout, const Blocks& in, const Blocks& out) {
    SegmentStep& step = s.segment(layout);
    write_for_each(step, host, in, [&](int distance) { return host.ahead(distance); });
    step.copy(in[s.rank()], out[s.rank()]);
    for (int distance = 1; distance < host.size(); ++distance) {
        step.read(host.behind(distance), distance - 1, out[host.behind(distance)]);
    }
}

void scatter(Schedule& s, const Team& host, int root, const SegmentStep::Layout& layout, const Blocks& in, Block mine) {
    SegmentStep& step = s.segment(layout);
    if (host.index() != root) return step.read(host.rank(root), part_from(host, root), mine);
    write_for_each(step, host, in, [&](int distance) { return host.ahead(distance); });
    step.copy(in[s.rank()], mine);
}

// The step lasts as long as its longest block needs, which all must learn. So a slot has an empty part for the ranks
// other than the root.
void gatherv(Schedule& s, const Team& host, int root, Block mine, const Blocks& out) {
    const bool is_root = host.index() == root;
    SegmentStep& step = s.segment({.parts = 2, .longest = is_root ? 0 : mine.bytes, .uneven = true});
    if (is_root) {
        step.copy(mine, out[s.rank()]);
        for (int distance = 1; distance < host.size(); ++distance)
            step.read(host.behind(distance), 0, out[host.behind(distance)]);
        return;
    }
    step.write(0, mine, host.rank(root));
    host.append_others(step.readers);
    std::erase(step.readers, host.rank(root));
    if (!step.readers.empty()) step.write(1, {}, SegmentStep::Part::for_readers);
    for (const int writer : step.readers) step.read(writer, 1, {});
}

// Calls `visit` for each rank of another host, ahead of this one or behind it, nearest first.
void for_each_remote(const Schedule& s, const Topology& topology, bool ahead, auto visit) {
    for (int distance = 1; distance < s.size() && topology.host_count() > 1; ++distance) {
        const int peer = ahead ? s.ahead(distance) : s.behind(distance);
        if (topology.host_of(peer) != topology.host_of(s.rank())) visit(peer);
    }
}

void write_personalized(Schedule& s, const CallView& call, const Team& host) {
    const Topology& topology = call.topology;
    const int root = call.shape.root;
    const bool all = call.collective == CallKind::alltoall;
    const bool gathers = call.collective == CallKind::gather;
    if (!all && topology.host_of(root) != topology.host_of(s.rank())) {
        return gathers ? s.send(root, call.contribution(s.rank())) : s.receive(root, call.result(s.rank()));
    }
    if (all || (s.rank() == root && !gathers)) {
        for_each_remote(s, topology, true, [&](int peer) { s.send(peer, call.inputs()[peer]); });
    }
    if (all) {
        alltoall(s, host, call.slot_for_each(host), call.inputs(), call.outputs());
    } else if (gathers && call.uneven()) {
        gatherv(s, host, topology.index_on_host(root), call.contribution(s.rank()), call.outputs());
    } else if (gathers) {
        gather(s, host, topology.index_on_host(root), call.bytes, call.input(), call.outputs());
    } else {
        scatter(s, host, topology.index_on_host(root), call.slot_for_each(host), call.inputs(), call.result(s.rank()));
    }
    if (all || (s.rank() == root && gathers)) {
        for_each_remote(s, topology, false, [&](int peer) { s.receive(peer, call.outputs()[peer]); });
    }
}

}  // namespace

void allreduce(Schedule& s, const Team& team, size_t longest, Block in, Block out, Division division) {
    SegmentStep& step = s.segment({.longest = longest, .reduces = true});
    team.append_others(step.readers);
    step.write_for_readers(in);
    step.reduce(out, division);
    for (int index = 0; index < team.size(); ++index) {
        index == team.index() ? step.operand(in) : step.operand(team.rank(index), 0);
    }
}

void reduce_scatter(Schedule& s, const Team& team, SegmentStep::Layout layout, const Blocks& in, Block result,
                    Division division) {
    layout.reduces = true;
    SegmentStep& step = s.segment(layout);
    write_for_each(step, team, in, [&](int distance) { return team.index() + distance; });
    step.reduce(result, division);
    for (int index = 0; index < team.size(); ++index) {
        index == team.index() ? step.operand(in[index]) : step.operand(team.rank(index), part_from(team, index));
    }
}

void allgather(Schedule& s, const Team& team, size_t longest, Block mine, const Blocks& out) {
    SegmentStep& step = s.segment({.longest = longest});
    team.append_others(step.readers);
    step.write_for_readers(mine);
    if (mine.buffer != Buffer::output) step.copy(mine, out[team.index()]);
    for (int distance = 1; distance < team.size(); ++distance) {
        step.read(team.behind(distance), 0, out[team.index() + team.size() - distance]);
    }
}

void gather(Schedule& s, const Team& host, int root, size_t longest, Block mine, const Blocks& out) {
    SegmentStep& step = s.segment({.longest = longest});
    if (host.index() != root) return step.write(0, mine, host.rank(root));
    if (mine.buffer != Buffer::output) step.copy(mine, out[s.rank()]);
    for (int distance = 1; distance < host.size(); ++distance) {
        step.read(host.behind(distance), 0, out[host.behind(distance)]);
    }
}

void broadcast(Schedule& s, const Team& host, int root, Block from, Block into) {
    SegmentStep& step = s.segment({.longest = into.bytes});
    if (host.index() != root) return step.read(host.rank(root), 0, into);
    host.append_others(step.readers);
    step.write_for_readers(from);
    if (from.buffer != into.buffer) step.copy(from, into);
}

Traffic broadcast_traffic() { return {.rounds = 1, .messages = 1, .blocks = 1}; }

Traffic allgather_traffic(int size) { return {.rounds = 1, .messages = 1.0 * size, .blocks = 1.0 * size}; }

Traffic alltoall_traffic(int size) { return {.rounds = 1, .messages = 1.0 * size, .blocks = 2.0 * (size - 1)}; }

// Only barriers and reductions have other algorithms on the segment to be weighed against.
Cost cost(const CallView& call, Radix radix) {
    if (call.far.size > 1) return direct::cost(call, radix);
    Traffic traffic = allgather_traffic(call.size);
    if (call.collective == CallKind::reduce) traffic.mean = 2;
    Cost cost = call.segment().price(traffic, call.bytes);
    cost.last_resort = call.collective == CallKind::allreduce && call.bytes >= long_vector;
    return cost;
}

void write(Schedule& s, const CallView& call, Radix /*radix*/) {
    const int me = s.rank();
    const Team host = Team::host(call.topology, me);
    switch (call.collective) {
    case CallKind::barrier:
    case CallKind::allreduce: return allreduce(s, host, call.bytes, call.input(), call.output(), call.divisor().rest());
    case CallKind::reduce:
        return segment_tree::reduce(s, call.topology, 1, call.shape.root, call.input(), call.output(), call.divisor());
    case CallKind::reduce_scatter:
        return reduce_scatter(s, host, call.slot_for_each(host), call.inputs(), call.result(me), call.divisor().rest());
    case CallKind::broadcast: return broadcast(s, host, call.shape.root, call.input(), call.output());
    case CallKind::allgather: return allgather(s, host, call.bytes, call.contribution(me), call.outputs());
    default: return write_personalized(s, call, host);
    }
}

}  // namespace comm::algorithms::segment
