// The two-level allreduce: a reduce-scatter within each host, an allreduce of each share between the hosts, and an
// allgather within each host. A host's link carries no more than if the host had one rank.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::two_level {
namespace {

// There is a lane between the hosts for each rank of the smallest host. More would not help: its ranks would still
// carry the whole vector between them.
int lanes(const CallView& call) { return call.topology.smallest_host(); }

}  // namespace

Cost cost(const CallView& call, Radix radix) {
    const size_t row = call.piece(lanes(call) * call.far.size);
    const int size = call.near.size;
    const bool shared = call.topology.has_segment();
    Traffic within = shared ? segment::alltoall_traffic(size) + segment::allgather_traffic(size)
                            : circulant::traffic(size, radix.near) + circulant::traffic(size, radix.near);
    within.rows *= call.far.size;  // a share has a row for each host
    within.mean *= 1.0 * lanes(call) / size;
    const Traffic between = circulant::traffic(call.far.size, radix.far);
    return overlap(row, call.within_host().price(within, row * static_cast<size_t>(call.far.size)),
                   call.far.shared_by(lanes(call)).price(between + between, row));
}

void write(Schedule& s, const CallView& call, Radix radix) {
    const Team host = Team::host(call.topology, s.rank());
    const Team lane = Team::lane(call.topology, s.rank(), host.index());
    const size_t share_bytes = s.row() * static_cast<size_t>(lane.size());
    const Blocks in(call.input(), host.size(), share_bytes);
    const Blocks out(call.output(), host.size(), share_bytes);
    const Block share = out[host.index()];
    const Blocks pieces(share, lane.size(), s.row());
    Divisor divisor = call.divisor();
    const bool shared = call.topology.has_segment();

    stage(s, shared ? 1 : levels(call.near.size, radix.near), [&] {
        const Divisor first = divisor.take_stage(call.near.size);
        if (shared) return segment::reduce_scatter(s, host, {host.size() - 1, share_bytes}, in, share, first.rest());
        circulant::reduce_scatter(s, host, radix.near, in, Buffer::output, share, first);
    });
    stage(s, 2 * levels(lane.size(), radix.far), [&] {
        if (host.index() >= lanes(call)) return;
        circulant::reduce_scatter(s, lane, radix.far, pieces, Buffer::output, pieces[lane.index()], divisor);
        circulant::allgather(s, lane, radix.far, pieces[lane.index()], pieces);
    });
    if (shared) return segment::allgather(s, host, share_bytes, share, out);
    circulant::allgather(s, host, radix.near, share, out);
}

}  // namespace comm::algorithms::two_level
