#include "collectives/algorithms.hpp"

namespace comm {
namespace {

Block block_of(Buffer buffer, std::span<const Extent> extents, size_t bytes, int rank) {
    const auto index = static_cast<size_t>(rank);
    if (extents.empty()) return {buffer, index * bytes, bytes};
    return {buffer, extents[index].offset, extents[index].bytes};
}

void reduce_all(Schedule& s, Block mine, Block into) {
    s.reduce(into, s.size());
    for (int rank = 0; rank < s.size(); ++rank) rank == s.rank() ? s.operand(mine) : s.operand(rank);
}

}  // namespace

// Every block goes straight to the rank that needs it, in one round.
void direct(Schedule& s, const Shape& shape) {
    const auto in = [&](int rank) { return block_of(Buffer::input, shape.inputs, shape.bytes, rank); };
    const auto out = [&](int rank) { return block_of(Buffer::output, shape.outputs, shape.bytes, rank); };
    const Block input{Buffer::input, 0, shape.bytes};
    const Block output{Buffer::output, 0, shape.bytes};
    const bool root = s.rank() == shape.root;
    switch (shape.collective) {
    case Collective::barrier: break;
    case Collective::allreduce:
        for (int d = 1; d < s.size(); ++d) s.send(s.ahead(d), input);
        reduce_all(s, input, output);
        break;
    case Collective::reduce: root ? reduce_all(s, input, output) : s.send(shape.root, input); break;
    case Collective::reduce_scatter:
    case Collective::reduce_scatterv:
        for (int d = 1; d < s.size(); ++d) s.send(s.ahead(d), in(s.ahead(d)));
        reduce_all(s, in(s.rank()), {Buffer::output, 0, in(s.rank()).bytes});
        break;
    case Collective::broadcast:
        if (!root) return s.receive(shape.root, output);
        for (int d = 1; d < s.size(); ++d) s.send(s.ahead(d), input);
        s.copy(input, output);
        break;
    case Collective::gather:
        if (!root) return s.send(shape.root, input);
        s.copy(input, out(s.rank()));
        for (int d = 1; d < s.size(); ++d) s.receive(s.behind(d), out(s.behind(d)));
        break;
    case Collective::scatter:
        if (!root) return s.receive(shape.root, output);
        for (int d = 1; d < s.size(); ++d) s.send(s.ahead(d), in(s.ahead(d)));
        s.copy(in(s.rank()), output);
        break;
    case Collective::allgather:
    case Collective::allgatherv:
        for (int d = 1; d < s.size(); ++d) s.send(s.ahead(d), {Buffer::input, 0, out(s.rank()).bytes});
        s.copy({Buffer::input, 0, out(s.rank()).bytes}, out(s.rank()));
        for (int d = 1; d < s.size(); ++d) s.receive(s.behind(d), out(s.behind(d)));
        break;
    case Collective::alltoall:
    case Collective::alltoallv:
        for (int d = 1; d < s.size(); ++d) s.send(s.ahead(d), in(s.ahead(d)));
        s.copy(in(s.rank()), out(s.rank()));
        for (int d = 1; d < s.size(); ++d) s.receive(s.behind(d), out(s.behind(d)));
        break;
    }
}

}  // namespace comm
