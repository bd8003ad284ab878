// The k-nomial tree: a binomial tree with any radix. Every root uses the same distances, and so the same links.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::knomial {
namespace {

// A member's edges in one level. Its place is its distance from the root, written in base `radix`: in the level of a
// digit's weight, a member whose lower digits are 0 is a parent if that digit is 0 too, and otherwise a child.
struct Edges {
    int size;
    int radix;
    int place;
    int weight;

    [[nodiscard]] bool is_parent() const { return to_parent() == 0; }
    [[nodiscard]] bool is_child() const { return !is_parent() && place % weight == 0; }
    [[nodiscard]] bool is_top() const { return weight * radix >= size; }
    [[nodiscard]] int to_parent() const { return place % (weight * radix); }
    // The members under the child that is `distance` ahead, itself included.
    [[nodiscard]] int subtree(int distance) const { return std::min(weight, size - place - distance); }

    template <class Visit>
    void for_each_child(Visit visit) const {
        const int reach = is_parent() ? std::min(weight * radix, size - place) : 0;
        for (int distance = weight; distance < reach; distance += weight) visit(distance);
    }
};

template <class Round>
void climb(Schedule& s, const Team& team, int radix, int root, Round round) {
    for (int weight = 1, top = top_weight(team.size(), radix); weight <= top; weight *= radix) {
        round(Edges{team.size(), radix, team.distance_from(root), weight});
        s.end_round();
    }
}

template <class Round>
void descend(Schedule& s, const Team& team, int radix, int root, Round round) {
    for (int weight = top_weight(team.size(), radix); weight > 0; weight /= radix) {
        round(Edges{team.size(), radix, team.distance_from(root), weight});
        s.end_round();
    }
}

// Visits the blocks of the subtree that is `distance` ahead: in the caller's buffer at the root, elsewhere in scratch.
template <class Visit>
void for_subtree(const Schedule& s, const Edges& level, const Blocks& all, int distance, Visit visit) {
    all.for_each_run(s.rank() + distance, level.subtree(distance), [&](int at, int count) {
        const Block run = all.run(s.rank() + distance + at, count);
        visit(level.place == 0 ? run : scratch(s, distance + at, run.bytes));
    });
}

void gather(Schedule& s, const Team& team, int radix, int root, Block mine, const Blocks& out) {
    climb(s, team, radix, root, [&](const Edges& level) {
        const int parent = team.behind(level.to_parent());
        if (level.weight == 1 && level.is_child()) return s.send(parent, mine);
        if (level.weight == 1) for_subtree(s, level, out, 0, [&](Block own) { s.copy(mine, own); });
        if (level.is_child()) for_subtree(s, level, out, 0, [&](Block run) { s.send(parent, run); });
        level.for_each_child([&](int distance) {
            for_subtree(s, level, out, distance, [&](Block run) { s.receive(team.ahead(distance), run); });
        });
    });
}

void scatter(Schedule& s, const Team& team, int radix, int root, const Blocks& in, Block mine) {
    descend(s, team, radix, root, [&](const Edges& level) {
        const int parent = team.behind(level.to_parent());
        if (level.weight == 1 && level.is_child()) return s.receive(parent, mine);
        level.for_each_child([&](int distance) {
            for_subtree(s, level, in, distance, [&](Block run) { s.send(team.ahead(distance), run); });
        });
        if (level.is_child()) for_subtree(s, level, in, 0, [&](Block run) { s.receive(parent, run); });
        if (level.weight == 1) for_subtree(s, level, in, 0, [&](Block own) { s.copy(own, mine); });
    });
}

// Only the tree of rank 0 joins ranks in their order, so the result takes one more round to any other root.
void reduce_in_order(Schedule& s, const CallView& call, int radix) {
    const int root = call.shape.root;
    const Block sum = scratch(s, 0, call.bytes);
    reduce(s, Team::everyone(s), radix, 0, call.input(), sum, call.divisor());
    if (s.rank() == 0) s.send(root, sum);
    if (s.rank() == root) s.receive(0, call.output());
}

}  // namespace

// A parent with no children still reduces, so that all the partial results of a level have the same scale.
void reduce(Schedule& s, const Team& team, int radix, int root, Block in, Block sum, Divisor divisor) {
    climb(s, team, radix, root, [&](const Edges& level) {
        if (level.is_child()) s.send(team.behind(level.to_parent()), in);
        if (!level.is_parent()) return;
        s.reduce(sum, divisor.take(radix, level.is_top()));
        s.operand(in);
        level.for_each_child([&](int distance) { s.operand(team.ahead(distance)); });
        in = sum;
    });
}

void broadcast(Schedule& s, const Team& team, int radix, int root, Block from, Block into) {
    descend(s, team, radix, root, [&](const Edges& level) {
        if (level.is_child()) s.receive(team.behind(level.to_parent()), into);
        level.for_each_child([&](int distance) { s.send(team.ahead(distance), level.place == 0 ? from : into); });
        if (level.place == 0 && level.weight == 1 && from.buffer != into.buffer) s.copy(from, into);
    });
}

void arrive(Schedule& s, const Team& team, int radix) {
    climb(s, team, radix, 0, [&](const Edges& level) {
        if (level.is_child()) s.signal(team.behind(level.to_parent()));
        level.for_each_child([&](int distance) { s.wait(team.ahead(distance)); });
    });
}

void release(Schedule& s, const Team& team, int radix) {
    descend(s, team, radix, 0, [&](const Edges& level) {
        if (level.is_child()) s.wait(team.behind(level.to_parent()));
        level.for_each_child([&](int distance) { s.signal(team.ahead(distance)); });
    });
}

// Of a broadcast or a reduce.
Traffic traffic(int size, int radix) {
    const Traffic graph = dissemination::traffic(size, radix);
    return {.rounds = graph.rounds, .messages = graph.blocks, .blocks = graph.blocks, .mean = (size - 1.0) / size};
}

Cost cost(const CallView& call, Radix radix) {
    Traffic pass = traffic(call.size, radix.near);
    if (call.collective == CallKind::allreduce) return call.flat.price(pass + pass, call.bytes);
    if (call.shape.ordered && call.shape.root != 0) pass = pass + direct::rooted_traffic(2);
    if (call.collective == CallKind::reduce) pass.scratch = pass.rounds;
    if (call.collective == CallKind::gather || call.collective == CallKind::scatter) {
        const int subtree = top_weight(call.size, radix.near);
        pass.rows = pass.blocks = call.size - 1;
        pass.mean *= pass.rounds;
        pass.path = pass.blocks + subtree - 1;
        pass.scratch = subtree * pass.rounds;
    }
    return call.flat.price(pass, call.bytes);
}

void write(Schedule& s, const CallView& call, Radix radix) {
    const Team team = Team::everyone(s);
    const int root = call.shape.root;
    switch (call.collective) {
    case CallKind::gather: return gather(s, team, radix.near, root, call.input(), call.outputs());
    case CallKind::scatter: return scatter(s, team, radix.near, root, call.inputs(), call.output());
    case CallKind::broadcast: return broadcast(s, team, radix.near, root, call.input(), call.output());
    case CallKind::reduce:
        if (call.shape.ordered && root != 0) return reduce_in_order(s, call, radix.near);
        return reduce(s, team, radix.near, root, call.input(), call.accumulator(s.rank()), call.divisor());
    default:
        reduce(s, team, radix.near, 0, call.input(), call.output(), call.divisor());
        broadcast(s, team, radix.near, 0, call.output(), call.output());
    }
}

}  // namespace comm::algorithms::knomial
