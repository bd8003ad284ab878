// Flags and short reductions climb a tree of a host's cache and NUMA domains, so that no rank reads from all the others
// and few lines leave a domain. The result comes down in one round, since it is written once.
#include <array>

#include "collectives/algorithms.hpp"

namespace comm::algorithms::segment_tree {
namespace {

// Visits each level's domains, the smaller and the larger. A tree of depth 1 has the root read from every rank.
template <class Visit>
void climb(int depth, Visit visit) {
    constexpr std::array domains{Domain::rank, Domain::cache, Domain::node};
    for (size_t level = 1; level <= static_cast<size_t>(depth); ++level) {
        visit(domains.at(level - 1), level == static_cast<size_t>(depth) ? Domain::host : domains.at(level));
    }
}

}  // namespace

// A domain's leader is the root if that is in it, and otherwise its first rank.
void reduce(Schedule& s, const Topology& topology, int depth, int root, Block in, Block sum, Divisor divisor) {
    const Domains& domains = topology.domains();
    const int me = s.rank();
    const auto leader = [&](Domain domain, int of) {
        return domains.share(domain, of, root) ? root : domains.ranks(domain, of).front();
    };
    climb(depth, [&](Domain lower, Domain upper) {
        SegmentStep& step = s.segment({.longest = in.bytes, .reduces = true});
        s.end_round();
        const Division share = divisor.take(domains.widest(lower, upper), upper == Domain::host);
        if (leader(lower, me) != me) return;
        if (leader(upper, me) != me) return step.write(0, in, leader(upper, me));
        step.reduce(sum, share);
        const auto add = [&](int rank) { rank == me ? step.operand(in) : step.operand(rank, 0); };
        if (depth == 1) {
            std::ranges::for_each(topology.ranks_on(topology.host_of(me)), add);  // in the canonical order
        } else {
            domains.for_each_within(lower, upper, me, [&](auto ranks) { add(leader(lower, ranks.front())); });
        }
        in = sum;
    });
}

Traffic traffic(const Topology& topology, int depth) {
    Traffic all{.mean = 2};
    climb(depth, [&](Domain lower, Domain upper) {
        const double slots = topology.domains().widest(lower, upper);
        all = all + Traffic{.rounds = 1, .messages = slots, .blocks = slots, .mean = 0};
    });
    return all;
}

Cost cost(const CallView& call, Radix radix) {
    Traffic all = traffic(call.topology, radix.near);
    if (call.collective == CallKind::reduce) {
        all.scratch = radix.near;
    } else {
        all = all + segment::broadcast_traffic();
        --all.turns;  // only leaders wait on the way up
    }
    // Only the deepest tree keeps most of its reads within a node.
    return (radix.near == Domains::deepest ? call.segment(1, 1) : call.segment()).price(all, call.bytes);
}

void write(Schedule& s, const CallView& call, Radix radix) {
    const int root = call.shape.root;
    reduce(s, call.topology, radix.near, root, call.input(), call.accumulator(s.rank()), call.divisor());
    if (call.collective == CallKind::reduce) return;
    segment::broadcast(s, Team::everyone(s), root, call.output(), call.output());
}

}  // namespace comm::algorithms::segment_tree
