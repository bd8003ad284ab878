// A tree in which every parent has `radix` children, for pipelines: unlike a k-nomial root, no rank sends a slice more
// often than that. With one child each it is a chain. Every root uses the same distances, and so the same links.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::tree {
namespace {

// Members fill the tree depth by depth. One at a depth of `width` members has its children at multiples of `width`.
struct Node {
    Node(int place, int radix) {
        if (radix == 1) {
            depth = place;
            return;
        }
        for (; place >= width; width *= radix, ++depth) {
            place -= width;
            to_parent = (place / width + 1) * width;
        }
    }

    int depth = 0;
    int width = 1;
    int to_parent = 1;
};

int height(int size, int radix) { return std::max(1, Node(size - 1, radix).depth); }

// The distance at which a member's children end.
int reach(const Team& team, int place, const Node& node, int radix) {
    return std::min(node.width * radix + 1, team.size() - place);
}

bool is_leaf(const Team& team, int place, int radix) {
    return place != 0 && place + Node(place, radix).width >= team.size();
}

}  // namespace

// Operands from different depths meet in one step, so only the root may divide.
void reduce(Schedule& s, const Team& team, int radix, int root, Block in, Block sum, Divisor divisor) {
    const int place = team.distance_from(root);
    const Node node(place, radix);
    const int end = reach(team, place, node, radix);
    const bool leaf = is_leaf(team, place, radix);
    const int rounds = height(team.size(), radix);
    stage(s, rounds, [&] {
        stage(s, rounds - node.depth, [&] {
            if (leaf) return;
            s.end_round(rounds - node.depth - 1);
            int parents = 0;  // among the children, where they come before the leaves
            for (int distance = node.width; distance < end; distance += node.width) {
                if (!is_leaf(team, place + distance, radix)) ++parents;
            }
            s.reduce(sum, divisor.hop(1, 1 + parents, place == 0));
            s.operand(in);
            for (int distance = node.width; distance < end; distance += node.width) s.operand(team.ahead(distance));
        });
        if (place != 0) s.send(team.behind(node.to_parent), leaf ? in : sum);
    });
}

void broadcast(Schedule& s, const Team& team, int radix, int root, Block from, Block into) {
    const int place = team.distance_from(root);
    const Node node(place, radix);
    const int end = reach(team, place, node, radix);
    stage(s, height(team.size(), radix), [&] {
        if (place != 0) {
            s.end_round(node.depth - 1);
            s.receive(team.behind(node.to_parent), into);
            s.end_round();
            from = into;
        }
        for (int distance = node.width; distance < end; distance += node.width) s.send(team.ahead(distance), from);
        if (from.buffer != into.buffer) s.copy(from, into);
    });
}

// Of a broadcast or a reduce.
Traffic traffic(int size, int radix) {
    const int rounds = height(size, radix);
    const double children = std::min(radix, size - 1);
    return {.rounds = rounds,
            .messages = children + 1,
            .blocks = children,
            .mean = (size - 1.0) / size,
            .path = rounds * children};
}

Cost cost(const CallView& call, Radix radix) {
    Traffic pass = traffic(call.size, radix.near);
    if (call.collective == CallKind::reduce) pass.scratch = 2;
    return call.flat.price(call.collective == CallKind::allreduce ? pass + pass : pass, call.bytes);
}

void write(Schedule& s, const CallView& call, Radix radix) {
    const Team team = Team::everyone(s);
    const int root = call.shape.root;
    switch (call.collective) {
    case CallKind::broadcast: return broadcast(s, team, radix.near, root, call.input(), call.output());
    case CallKind::reduce:
        return reduce(s, team, radix.near, root, call.input(), call.accumulator(s.rank()), call.divisor());
    default:
        reduce(s, team, radix.near, 0, call.input(), call.output(), call.divisor());
        broadcast(s, team, radix.near, 0, call.output(), call.output());
    }
}

}  // namespace comm::algorithms::tree
