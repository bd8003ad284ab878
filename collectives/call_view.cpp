#include "collectives/call_view.hpp"

#include <algorithm>

namespace comm::algorithms {
namespace {

CallKind even_kin(CallKind collective) {
    switch (collective) {
    case CallKind::allgatherv: return CallKind::allgather;
    case CallKind::reduce_scatterv: return CallKind::reduce_scatter;
    case CallKind::alltoallv: return CallKind::alltoall;
    case CallKind::gatherv: return CallKind::gather;
    case CallKind::scatterv: return CallKind::scatter;
    default: return collective;
    }
}

size_t longest_block(const Shape& shape) {
    if (shape.collective == CallKind::allgatherv) return std::ranges::max(shape.outputs, {}, &Extent::bytes).bytes;
    if (shape.collective == CallKind::reduce_scatterv) return std::ranges::max(shape.inputs, {}, &Extent::bytes).bytes;
    return shape.bytes;
}

}  // namespace

CallView::CallView(const Shape& of, const Topology& on)
    : shape(of),
      topology(on),
      collective(even_kin(of.collective)),
      size(on.size()),
      bytes(longest_block(of)),
      // A byte costs processor time at both ends of its link, which only ranks with cores of their own can overlap.
      near{on.largest_host(), on.near(), on.crowding(), on.crowding() > 1 ? 2 * on.crowding() : 1},
      far{on.host_count(), on.far(), on.crowding(), 1},
      flat(on.host_count() == 1 ? near : Level{size, on.far(), on.crowding(), on.largest_host()}) {}

SegmentStep::Layout CallView::slot_for_each(const Team& host) const {
    if (!uneven()) return {.parts = host.size() - 1, .longest = bytes};
    size_t total = 0;
    for (int index = 0; index < host.size() && !shape.inputs.empty(); ++index)
        total += inputs()[host.rank(index)].bytes;
    return {.parts = host.size() - 1, .longest = total, .uneven = true};
}

Level CallView::segment(int rows, int nodes) const {
    if (nodes == 0) nodes = topology.domains().widest(Domain::node, Domain::host);
    const double dearer = 1 + (across_nodes - 1) * (nodes - 1) / nodes;
    const double slice = (topology.crowding() > 1 ? crowded_segment_slice : segment_slice) / std::max(rows, 1);
    const LinkCost cost{.latency = static_cast<float>(segment_round_seconds),
                        .overhead = static_cast<float>(dearer * slot_seconds),
                        .per_byte = static_cast<float>(dearer * segment_byte_seconds),
                        .slice = static_cast<float>(slice)};
    return {near.size, cost, near.crowding, near.crowding};
}

size_t CallView::piece(int pieces) const {
    const size_t least = divide_up(bytes, static_cast<size_t>(pieces));
    // Ranks should not write the same cache line, but short pieces would grow too much by that.
    const size_t unit = least >= 1024 && 64 % shape.element == 0 ? 64 : shape.element;
    return divide_up(least, unit) * unit;
}

}  // namespace comm::algorithms
