// Scans, inclusive and exclusive. All of them combine the ranks in their order.
#include <optional>
#include <vector>

#include "collectives/algorithms.hpp"

namespace comm::algorithms::scans {
namespace {

// A scan over a team. An exclusive one is an inclusive scan of all inputs but the last, in which each place is held by
// the member after the one whose input it has. Since the first level fetches inputs anyway, that costs nothing.
struct Scan {
    Scan(const Team& of, bool exclusive, int radix_or_1)
        : team(of),
          shift(exclusive ? 1 : 0),
          places(of.size() - shift),
          place(of.index() - shift),
          radix(radix_or_1 > 1 ? radix_or_1 : std::max(of.size(), 2)) {}

    // The rank that has the value of a place as a level begins, and the one that gets its result.
    [[nodiscard]] int giver(int at, int weight) const { return team.rank(weight == 1 ? at : at + shift); }
    [[nodiscard]] int holder(int at) const { return team.rank(at + shift); }
    // The place whose value this member has, or -1.
    [[nodiscard]] int given(int weight) const { return weight > 1 ? place : team.index() < places ? team.index() : -1; }

    template <class Level>
    void for_each_level(Schedule& s, Level level) const {
        for (int weight = 1, top = top_weight(places, radix); weight <= top; weight *= radix) {
            level(weight);
            s.end_round();
        }
    }

    const Team& team;
    int shift;
    int places;
    int place;  // of this member, or -1
    int radix;
};

// After Hillis and Steele: each level multiplies by the radix the run of places that a value covers.
void on_links(Schedule& s, const Scan& scan, Block in, Block out) {
    scan.for_each_level(s, [&](int weight) {
        const Block value = weight == 1 ? in : out;
        if (const int from = scan.given(weight); from >= 0) {
            for (int to = from; to < std::min(from + scan.radix * weight, scan.places); to += weight) {
                if (scan.holder(to) != s.rank()) s.send(scan.holder(to), value);
            }
        }
        if (scan.place < (weight == 1 ? 0 : weight)) return;
        s.reduce(out, {});
        for (int back = std::min(scan.radix - 1, scan.place / weight); back >= 0; --back) {
            const int giver = scan.giver(scan.place - back * weight, weight);
            giver == s.rank() ? s.operand(value) : s.operand(giver);
        }
    });
}

// After Sklansky: a level joins `radix` parts, of which only the last places write, and all later parts read them.
void on_segment(Schedule& s, const Scan& scan, Block in, Block out) {
    scan.for_each_level(s, [&](int weight) {
        const Block value = weight == 1 ? in : out;
        const int group = weight * scan.radix;
        SegmentStep& step = s.segment({.longest = in.bytes, .reduces = true});
        if (const int from = scan.given(weight); from >= 0 && (from + 1) % weight == 0) {
            for (int to = from; to < std::min(from - from % group + group, scan.places); ++to) {
                if (scan.holder(to) != s.rank()) step.readers.push_back(scan.holder(to));
            }
            step.write_for_readers(value);
        }
        if (scan.place < 0 || (weight > 1 && scan.place % group < weight)) return;
        step.reduce(out, {});
        const auto add = [&](int giver) { giver == s.rank() ? step.operand(value) : step.operand(giver, 0); };
        for (int last = scan.place - scan.place % group + weight - 1; last < scan.place; last += weight)
            add(scan.giver(last, weight));
        add(scan.giver(scan.place, weight));
    });
}

bool is_exclusive(const CallView& call) { return call.collective == CallKind::exscan; }

Traffic link_traffic(int size, int radix) {
    return dissemination::traffic(size, radix > 1 ? radix : std::max(size, 2));
}

Traffic segment_traffic(int size, int radix) {
    const Traffic graph = link_traffic(size, radix);
    const double slots = graph.blocks + graph.rounds;
    return {.rounds = graph.rounds, .messages = slots, .blocks = slots, .mean = slots / 2};
}

Traffic within_host(const CallView& call, int radix) {
    return (call.topology.has_segment() ? segment_traffic : link_traffic)(call.near.size, radix);
}

}  // namespace

Cost segment_cost(const CallView& call, Radix radix) {
    return call.segment().price(segment_traffic(call.size, radix.near), call.bytes);
}

void write_segment(Schedule& s, const CallView& call, Radix radix) {
    on_segment(s, {Team::everyone(s), is_exclusive(call), radix.near}, call.input(), call.output());
}

Cost dissemination_cost(const CallView& call, Radix radix) {
    Cost cost = call.flat.price(link_traffic(call.size, radix.near), call.bytes);
    cost.last_resort = radix.near == 1 && call.size > widest_group;
    return cost;
}

void write_dissemination(Schedule& s, const CallView& call, Radix radix) {
    on_links(s, {Team::everyone(s), is_exclusive(call), radix.near}, call.input(), call.output());
}

// An exclusive scan keeps what it receives, so passing on the sum takes it another round.
Cost chain_cost(const CallView& call, Radix /*radix*/) {
    Traffic traffic = tree::traffic(call.size, 1);
    if (is_exclusive(call)) {
        traffic.path *= 2;
        traffic.copies = 2;
        traffic.scratch = 6;
    }
    // Only one link of the chain leaves a host whose ranks are consecutive.
    const bool few_cross = call.far.size > 1 && call.topology.has_consecutive_hosts();
    return (few_cross ? call.flat.shared_by(1) : call.flat).price(traffic, call.bytes);
}

void write_chain(Schedule& s, const CallView& call, Radix /*radix*/) {
    const int me = s.rank();
    const bool is_last = me + 1 == call.size;
    if (me == 0) s.send(1, call.input());
    if (!is_exclusive(call)) {
        s.end_round(std::max(me - 1, 0));
        s.reduce(call.output(), {});
        if (me > 0) s.operand(me - 1);
        s.operand(call.input());
        s.end_round();
        if (me > 0 && !is_last) s.send(me + 1, call.output());
    } else if (me > 0) {
        const Block before = is_last ? call.output() : scratch(s, 0, call.bytes);
        const Block sum = scratch(s, 1, call.bytes);
        s.end_round(2 * (me - 1));
        if (me == 1) {
            s.reduce(before, {});  // even a lone input becomes a result only so: a logical one is 0 or 1
            s.operand(0);
        } else {
            s.receive(me - 1, before);
        }
        if (is_last) return;
        s.end_round();
        s.reduce(sum, {});
        s.operand(before);
        s.operand(call.input());
        s.end_round();
        s.send(me + 1, sum);
        s.copy(before, call.output());
    }
}

Cost two_level_cost(const CallView& call, Radix radix) {
    const Traffic between = link_traffic(call.far.size, radix.far);
    Traffic within =
        within_host(call, radix.near) +
        (call.topology.has_segment() ? segment::broadcast_traffic() : knomial::traffic(call.near.size, radix.near));
    within.copies = 3;
    within.scratch = within.rounds + between.rounds + within.copies;
    return overlap(call.bytes, call.within_host().price(within, call.bytes), call.far.price(between, call.bytes));
}

// Each host scans its own ranks. Its last rank, which then has their total, learns the total of all earlier hosts, and
// the host's ranks put that in front of their results.
void write_two_level(Schedule& s, const CallView& call, Radix radix) {
    const Topology& topology = call.topology;
    const bool exclusive = is_exclusive(call);
    const Team host = Team::host(topology, s.rank());
    const int last = host.size() - 1;
    const bool leads = host.index() == last;
    const Block out = call.output();
    const Block carry = scratch(s, 0, call.bytes);
    const auto prepend = [&](Block into, std::optional<Block> first, std::optional<Block> second) {
        s.reduce(into, {});
        if (first) s.operand(*first);
        if (second) s.operand(*second);
    };
    // In an exclusive scan a host's first rank has no result yet, and rank 0 has no output at all.
    const std::optional<Block> own = exclusive && host.index() == 0 ? std::nullopt : std::optional(out);

    stage(s, exclusive ? 1 : 0, [&] {
        if (exclusive && leads) s.copy(call.input(), carry);
    });
    stage(s, within_host(call, radix.near).rounds, [&] {
        (topology.has_segment() ? on_segment : on_links)(s, {host, exclusive, radix.near}, call.input(), out);
    });
    stage(s, exclusive ? 1 : 0, [&] {
        if (exclusive && leads && own) prepend(carry, own, carry);
    });
    stage(s, link_traffic(call.far.size, radix.far).rounds, [&] {
        if (!leads) return;
        std::vector<int> leaders(static_cast<size_t>(call.far.size));
        for (int index = 0; int& leader : leaders) leader = topology.ranks_on(index++).back();
        on_links(s, {Team(leaders, s.rank()), true, radix.far}, exclusive ? carry : out, carry);
    });
    if (topology.host_of(s.rank()) == 0) return;
    if (topology.has_segment()) {
        stage(s, 1, [&] { segment::broadcast(s, host, last, carry, carry); });
    } else {
        knomial::broadcast(s, host, radix.near, last, carry, carry);
    }
    prepend(out, carry, own);
}

}  // namespace comm::algorithms::scans
