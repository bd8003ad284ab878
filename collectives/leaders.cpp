// Two-level algorithms in which one leader speaks for each host, with a tree between it and the host's other ranks:
// on a segment the tree of its domains, and otherwise one like that among the leaders. The root leads its own host.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::leaders {
namespace {

// A kind of tree.
struct Tree {
    decltype(&tree::traffic) traffic;
    decltype(&tree::reduce) reduce;
    decltype(&tree::broadcast) broadcast;
};

constexpr Tree knomial_tree{knomial::traffic, knomial::reduce, knomial::broadcast};
constexpr Tree pipelined_tree{tree::traffic, tree::reduce, tree::broadcast};

struct Teams {
    Teams(const Topology& topology, int rank, int root)
        : host(Team::host(topology, rank)),
          leaders(Team::lane(topology, rank, topology.index_on_host(root))),
          leader(topology.index_on_host(root) % host.size()),
          root_host(topology.host_of(root)) {}

    [[nodiscard]] bool leads() const { return host.index() == leader; }

    Team host;
    Team leaders;
    int leader;     // an index in `host`
    int root_host;  // an index in `leaders`
};

// The traffic within a host, towards its leader and from it.
Traffic inwards(const CallView& call, int radix, const Tree& tree) {
    return call.topology.has_segment() ? segment_tree::traffic(call.topology, radix)
                                       : tree.traffic(call.near.size, radix);
}

Traffic outwards(const CallView& call, int radix, const Tree& tree) {
    return call.topology.has_segment() ? segment::broadcast_traffic() : tree.traffic(call.near.size, radix);
}

void broadcast_on_host(Schedule& s, const CallView& call, const Teams& teams, int radix, const Tree& tree) {
    if (call.topology.has_segment())
        return segment::broadcast(s, teams.host, teams.leader, call.output(), call.output());
    if (call.collective == CallKind::barrier) return knomial::release(s, teams.host, radix);
    tree.broadcast(s, teams.host, radix, teams.leader, call.output(), call.output());
}

void broadcast(Schedule& s, const CallView& call, Radix radix, const Tree& tree) {
    const Teams teams(call.topology, s.rank(), call.shape.root);
    stage(s, tree.traffic(call.far.size, radix.far).rounds, [&] {
        if (teams.leads()) tree.broadcast(s, teams.leaders, radix.far, teams.root_host, call.input(), call.output());
    });
    broadcast_on_host(s, call, teams, radix.near, tree);
}

// Leaves each host's partial result with its leader, and returns what is left of the divisor.
Divisor reduce_hosts(Schedule& s, const CallView& call, const Teams& teams, int radix, const Tree& tree) {
    Divisor divisor = call.divisor();
    const Divisor first = divisor.take_stage(call.near.size);
    const Block sum = call.accumulator(s.rank());
    stage(s, inwards(call, radix, tree).rounds, [&] {
        if (call.topology.has_segment()) {
            return segment_tree::reduce(s, call.topology, radix, teams.host.rank(teams.leader), call.input(), sum,
                                        first);
        }
        if (call.collective == CallKind::barrier) return knomial::arrive(s, teams.host, radix);
        tree.reduce(s, teams.host, radix, teams.leader, call.input(), sum, first);
    });
    return divisor;
}

void reduce(Schedule& s, const CallView& call, Radix radix, const Tree& tree) {
    const Teams teams(call.topology, s.rank(), call.shape.root);
    const Divisor divisor = reduce_hosts(s, call, teams, radix.near, tree);
    const Block sum = call.accumulator(s.rank());
    if (teams.leads()) tree.reduce(s, teams.leaders, radix.far, teams.root_host, sum, sum, divisor);
}

// Or a barrier.
void allreduce(Schedule& s, const CallView& call, Radix radix) {
    const Teams teams(call.topology, s.rank(), 0);
    const Divisor divisor = reduce_hosts(s, call, teams, radix.near, knomial_tree);
    stage(s, levels(call.far.size, radix.far), [&] {
        if (!teams.leads()) return;
        if (call.collective == CallKind::barrier) return dissemination::barrier(s, teams.leaders, radix.far);
        exchange::allreduce(s, teams.leaders, radix.far, call.output(), call.output(), divisor);
    });
    broadcast_on_host(s, call, teams, radix.near, knomial_tree);
}

Cost price(const CallView& call, int radix, const Tree& tree, Traffic between) {
    Traffic within;
    if (call.collective != CallKind::broadcast) within = inwards(call, radix, tree);
    if (call.collective != CallKind::reduce) within = within + outwards(call, radix, tree);
    if (call.collective == CallKind::reduce) between.scratch = within.rounds + between.rounds;
    return overlap(call.bytes, call.within_host().price(within, call.bytes), call.far.price(between, call.bytes));
}

}  // namespace

Cost knomial_cost(const CallView& call, Radix radix) {
    const auto traffic = has_root(call.collective) ? knomial::traffic : dissemination::traffic;
    return price(call, radix.near, knomial_tree, traffic(call.far.size, radix.far));
}

void write_knomial(Schedule& s, const CallView& call, Radix radix) {
    switch (call.collective) {
    case CallKind::barrier:
    case CallKind::allreduce: return allreduce(s, call, radix);
    case CallKind::reduce: return reduce(s, call, radix, knomial_tree);
    default: return broadcast(s, call, radix, knomial_tree);
    }
}

Cost tree_cost(const CallView& call, Radix radix) {
    return price(call, radix.near, pipelined_tree, tree::traffic(call.far.size, radix.far));
}

void write_tree(Schedule& s, const CallView& call, Radix radix) {
    if (call.collective == CallKind::reduce) return reduce(s, call, radix, pipelined_tree);
    broadcast(s, call, radix, pipelined_tree);
}

}  // namespace comm::algorithms::leaders
