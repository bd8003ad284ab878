#pragma once

#include "collectives/blocks.hpp"
#include "collectives/cost.hpp"
#include "collectives/levels.hpp"
#include "collectives/planner.hpp"
#include "collectives/team.hpp"

namespace comm::algorithms {

// A rank talks to up to this many ranks in a level, and a narrow float is rounded once for as many.
constexpr int widest_group = 32;

// A call as the algorithms see it. It is the same on every rank, but for the offsets of uneven blocks.
struct CallView {
    CallView(const Shape& of, const Topology& on);

    // The call's count in bytes, at the start of a buffer.
    [[nodiscard]] Block input() const { return {Buffer::input, 0, bytes}; }
    [[nodiscard]] Block output() const { return {Buffer::output, 0, bytes}; }
    // A buffer that holds a block for each rank.
    [[nodiscard]] Blocks inputs() const { return per_rank(Buffer::input, shape.inputs); }
    [[nodiscard]] Blocks outputs() const { return per_rank(Buffer::output, shape.outputs); }
    // What this rank gives to a gather or allgather, and what it gets from a scatter or reduce-scatter.
    [[nodiscard]] Block contribution(int rank) const {
        return shape.collective == CallKind::gatherv ? inputs()[0] : Block{Buffer::input, 0, outputs()[rank].bytes};
    }
    [[nodiscard]] Block result(int rank) const {
        return shape.collective == CallKind::scatterv ? outputs()[0] : Block{Buffer::output, 0, inputs()[rank].bytes};
    }
    // Where a rank of a rooted reduction keeps its partial result.
    [[nodiscard]] Block accumulator(int rank) const {
        return {rank == shape.root || collective != CallKind::reduce ? Buffer::output : Buffer::scratch, 0, bytes};
    }

    // The length of a piece, when the count is cut into so many.
    [[nodiscard]] size_t piece(int pieces) const;
    [[nodiscard]] Divisor divisor() const { return {size, shape.narrow}; }
    [[nodiscard]] bool uneven() const { return collective != shape.collective; }

    // Of a slot that holds this rank's input block for each other rank of its host.
    [[nodiscard]] SegmentStep::Layout slot_for_each(const Team& host) const;
    // The ranks of the largest host, on their segment, with `rows` in a slot. A read costs more the more NUMA nodes it
    // may cross, which is all of them unless `nodes` says otherwise.
    [[nodiscard]] Level segment(int rows = 1, int nodes = 0) const;
    [[nodiscard]] Level within_host() const { return topology.has_segment() ? segment() : near; }

    const Shape& shape;
    const Topology& topology;
    CallKind collective;  // an uneven one counts as its even kin
    int size;
    size_t bytes;  // if uneven, of the longest block that all ranks know of
    Level near;    // the ranks of the largest host
    Level far;     // one rank of each host
    Level flat;    // all ranks, with no regard to hosts

private:
    [[nodiscard]] Blocks per_rank(Buffer buffer, std::span<const Extent> extents) const {
        if (uneven()) return {buffer, extents};
        return {{buffer, 0, static_cast<size_t>(size) * bytes}, size, bytes};
    }
};

}  // namespace comm::algorithms
