// Two-level algorithms in which one leader speaks for each host, with a tree between it and the host's other ranks.
// The root leads its own host.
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

void broadcast(Schedule& s, const CallView& call, Radix radix, const Tree& tree) {
    const Teams teams(call.topology, s.rank(), call.shape.root);
    stage(s, tree.traffic(call.far.size, radix.far).rounds, [&] {
        if (teams.leads()) tree.broadcast(s, teams.leaders, radix.far, teams.root_host, call.input(), call.output());
    });
    tree.broadcast(s, teams.host, radix.near, teams.leader, call.output(), call.output());
}

// Leaves each host's partial result with its leader, and returns what is left of the divisor.
Divisor reduce_hosts(Schedule& s, const CallView& call, const Teams& teams, int radix, const Tree& tree) {
    Divisor divisor = call.divisor();
    stage(s, tree.traffic(call.near.size, radix).rounds, [&] {
        tree.reduce(s, teams.host, radix, teams.leader, call.input(), call.accumulator(s.rank()),
                    divisor.take_stage(call.near.size));
    });
    return divisor;
}

void reduce(Schedule& s, const CallView& call, Radix radix, const Tree& tree) {
    const Teams teams(call.topology, s.rank(), call.shape.root);
    const Divisor divisor = reduce_hosts(s, call, teams, radix.near, tree);
    const Block sum = call.accumulator(s.rank());
    if (teams.leads()) tree.reduce(s, teams.leaders, radix.far, teams.root_host, sum, sum, divisor);
}

void allreduce(Schedule& s, const CallView& call, Radix radix) {
    const Teams teams(call.topology, s.rank(), 0);
    const Divisor divisor = reduce_hosts(s, call, teams, radix.near, knomial_tree);
    stage(s, levels(call.far.size, radix.far), [&] {
        if (teams.leads()) exchange::allreduce(s, teams.leaders, radix.far, call.output(), call.output(), divisor);
    });
    knomial::broadcast(s, teams.host, radix.near, teams.leader, call.output(), call.output());
}

void barrier(Schedule& s, const CallView& call, Radix radix) {
    const Teams teams(call.topology, s.rank(), 0);
    stage(s, levels(call.near.size, radix.near), [&] { knomial::arrive(s, teams.host, radix.near); });
    stage(s, levels(call.far.size, radix.far), [&] {
        if (teams.leads()) dissemination::barrier(s, teams.leaders, radix.far);
    });
    knomial::release(s, teams.host, radix.near);
}

Cost price(const CallView& call, const Traffic& within, Traffic between) {
    if (call.collective == CallKind::reduce) between.scratch = within.rounds + between.rounds;
    return overlap(call.bytes, call.near.price(within, call.bytes), call.far.price(between, call.bytes));
}

}  // namespace

Cost knomial_cost(const CallView& call, Radix radix) {
    const Traffic within = knomial::traffic(call.near.size, radix.near);
    if (call.collective == CallKind::barrier || call.collective == CallKind::allreduce) {
        return price(call, within + within, dissemination::traffic(call.far.size, radix.far));
    }
    return price(call, within, knomial::traffic(call.far.size, radix.far));
}

void write_knomial(Schedule& s, const CallView& call, Radix radix) {
    switch (call.collective) {
    case CallKind::barrier: return barrier(s, call, radix);
    case CallKind::allreduce: return allreduce(s, call, radix);
    case CallKind::reduce: return reduce(s, call, radix, knomial_tree);
    default: return broadcast(s, call, radix, knomial_tree);
    }
}

Cost tree_cost(const CallView& call, Radix radix) {
    return price(call, tree::traffic(call.near.size, radix.near), tree::traffic(call.far.size, radix.far));
}

void write_tree(Schedule& s, const CallView& call, Radix radix) {
    if (call.collective == CallKind::reduce) return reduce(s, call, radix, pipelined_tree);
    broadcast(s, call, radix, pipelined_tree);
}

}  // namespace comm::algorithms::leaders
