// The algorithms, one file each. Each has a `cost` for the planner's table, and a `write` that appends this rank's
// steps to a schedule whose row is that of the cost. Some also share their parts, over any team, with the two-level
// ones.
#pragma once

#include "collectives/call_view.hpp"
#include "collectives/team.hpp"

namespace comm::algorithms {

// How many parts a level joins. An algorithm that ignores hosts has only `near`, and one with no choice gets 1.
// On a segment the domains decide that, and `near` is the depth of their tree.
struct Radix {
    int near = 1;
    int far = 1;
};

// From here on a vector outgrows a core's cache, and reducing all of it on every rank is a waste. In place, it
// could not be sent with zero copy either.
constexpr size_t long_vector = 1 << 20;

// Every rank of a host must take each of these steps, though not all in the same team. `longest` is the longest block
// of any of them. Blocks are by index in a team, but by rank where the team is the `host`.
namespace segment {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);

Traffic broadcast_traffic();
Traffic allgather_traffic(int size);
Traffic alltoall_traffic(int size);
void allreduce(Schedule& s, const Team& team, size_t longest, Block in, Block out, Division division);
void reduce_scatter(Schedule& s, const Team& team, SegmentStep::Layout layout, const Blocks& in, Block result,
                    Division division);
void allgather(Schedule& s, const Team& team, size_t longest, Block mine, const Blocks& out);
// `root` is an index in the team.
void gather(Schedule& s, const Team& host, int root, size_t longest, Block mine, const Blocks& out);
void broadcast(Schedule& s, const Team& host, int root, Block from, Block into);
}  // namespace segment

namespace segment_scatter {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);
}  // namespace segment_scatter

namespace segment_nodes {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);
}  // namespace segment_nodes

namespace segment_tree {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);

Traffic traffic(const Topology& topology, int depth);
// Of this rank's host, in `depth` rounds. It leaves partial results in the `sum` of ranks other than `root`.
void reduce(Schedule& s, const Topology& topology, int depth, int root, Block in, Block sum, Divisor divisor);
}  // namespace segment_tree

namespace dissemination {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);

Traffic traffic(int size, int radix);
void barrier(Schedule& s, const Team& team, int radix);
}  // namespace dissemination

namespace direct {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);

Traffic rooted_traffic(int size);
void gather(Schedule& s, int root, Block mine, const Blocks& out);
}  // namespace direct

namespace one_shot {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);
}  // namespace one_shot

namespace exchange {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);

void allreduce(Schedule& s, const Team& team, int radix, Block in, Block out, Divisor divisor);
}  // namespace exchange

namespace circulant {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);

Traffic traffic(int size, int radix);
void reduce_scatter(Schedule& s, const Team& team, int radix, const Blocks& in, Buffer work, Block result,
                    Divisor divisor);
void allgather(Schedule& s, const Team& team, int radix, Block mine, const Blocks& out);
}  // namespace circulant

namespace ring {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);
}  // namespace ring

namespace bruck {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);
}  // namespace bruck

// In both kinds of tree, `root` is an index in the team. `reduce` leaves the result in the root's `sum` and partial
// results in the others'. `broadcast` brings the root's `from` into everyone's `into`.
namespace knomial {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);

Traffic traffic(int size, int radix);
void reduce(Schedule& s, const Team& team, int radix, int root, Block in, Block sum, Divisor divisor);
void broadcast(Schedule& s, const Team& team, int radix, int root, Block from, Block into);
// The halves of a barrier: member 0 hears from all, and all hear from it.
void arrive(Schedule& s, const Team& team, int radix);
void release(Schedule& s, const Team& team, int radix);
}  // namespace knomial

namespace tree {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);

Traffic traffic(int size, int radix);
void reduce(Schedule& s, const Team& team, int radix, int root, Block in, Block sum, Divisor divisor);
void broadcast(Schedule& s, const Team& team, int radix, int root, Block from, Block into);
}  // namespace tree

namespace two_level {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);
}  // namespace two_level

namespace carriers {
Cost cost(const CallView& call, Radix radix);
void write(Schedule& s, const CallView& call, Radix radix);
}  // namespace carriers

namespace leaders {
Cost knomial_cost(const CallView& call, Radix radix);
void write_knomial(Schedule& s, const CallView& call, Radix radix);
Cost tree_cost(const CallView& call, Radix radix);
void write_tree(Schedule& s, const CallView& call, Radix radix);
}  // namespace leaders

// With a radix of 1, the first two take a single level.
namespace scans {
Cost segment_cost(const CallView& call, Radix radix);
void write_segment(Schedule& s, const CallView& call, Radix radix);
Cost dissemination_cost(const CallView& call, Radix radix);
void write_dissemination(Schedule& s, const CallView& call, Radix radix);
Cost chain_cost(const CallView& call, Radix radix);
void write_chain(Schedule& s, const CallView& call, Radix radix);
Cost two_level_cost(const CallView& call, Radix radix);
void write_two_level(Schedule& s, const CallView& call, Radix radix);
}  // namespace scans

// Runs `steps` and moves on by `rounds` in all, so that ranks which need fewer keep the same round numbers.
template <class Steps>
void stage(Schedule& s, int rounds, Steps steps) {
    const int end = s.round() + rounds;
    steps();
    s.end_round(end - s.round());
}

}  // namespace comm::algorithms
