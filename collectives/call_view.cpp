#include "collectives/call_view.hpp"

#include <algorithm>

namespace comm::algorithms {
namespace {

CallKind even_kin(CallKind collective) {
    switch (collective) {
    case CallKind::allgatherv: return CallKind::allgather;
    case CallKind::reduce_scatterv: return CallKind::reduce_scatter;
    case CallKind::alltoallv: return CallKind::alltoall;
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

size_t CallView::piece(int pieces) const {
    const size_t least = divide_up(bytes, static_cast<size_t>(pieces));
    // Ranks should not write the same cache line, but short pieces would grow too much by that.
    const size_t unit = least >= 1024 ? 64 : shape.element;
    return divide_up(least, unit) * unit;
}

}  // namespace comm::algorithms
