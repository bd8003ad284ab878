// Every block goes straight to the rank that needs it. A reduction has all ranks as operands, in rank order, so it
// rounds once and has the canonical order.
#include "collectives/algorithms.hpp"

namespace comm::algorithms {
namespace direct {
namespace {

void reduce_all(Schedule& s, Block mine, Block into) {
    s.reduce(into, {.divisor = static_cast<float>(s.size())});
    for (int rank = 0; rank < s.size(); ++rank) rank == s.rank() ? s.operand(mine) : s.operand(rank);
}

// Each rank starts with its neighbour, so that no rank is everyone's first.
void send_to_all(Schedule& s, Block block) {
    for (int distance = 1; distance < s.size(); ++distance) s.send(s.ahead(distance), block);
}

void send_to_each(Schedule& s, const Blocks& in) {
    for (int distance = 1; distance < s.size(); ++distance) s.send(s.ahead(distance), in[s.ahead(distance)]);
}

void receive_from_each(Schedule& s, const Blocks& out) {
    for (int distance = 1; distance < s.size(); ++distance) s.receive(s.behind(distance), out[s.behind(distance)]);
}

void reduce_scatter(Schedule& s, const Blocks& in, Block result) {
    send_to_each(s, in);
    reduce_all(s, in[s.rank()], result);
}

void allgather(Schedule& s, Block mine, const Blocks& out) {
    send_to_all(s, mine);
    if (mine.buffer != Buffer::output) s.copy(mine, out[s.rank()]);
    receive_from_each(s, out);
}

void allreduce(Schedule& s, const Blocks& in, const Blocks& out) {
    reduce_scatter(s, in, out[s.rank()]);
    s.end_round();
    allgather(s, out[s.rank()], out);
}

void alltoall(Schedule& s, const Blocks& in, const Blocks& out) {
    send_to_each(s, in);
    s.copy(in[s.rank()], out[s.rank()]);
    receive_from_each(s, out);
}

void broadcast(Schedule& s, int root, Block from, Block into) {
    if (s.rank() != root) return s.receive(root, into);
    send_to_all(s, from);
    s.copy(from, into);
}

void reduce(Schedule& s, int root, Block mine, Block into) {
    if (s.rank() != root) return s.send(root, mine);
    reduce_all(s, mine, into);
}

void scatter(Schedule& s, int root, const Blocks& in, Block mine) {
    if (s.rank() != root) return s.receive(root, mine);
    send_to_each(s, in);
    s.copy(in[root], mine);
}

Traffic all_pairs(int size) { return {.rounds = 1, .messages = 2.0 * (size - 1), .blocks = size - 1.0}; }

Cost avoiding_many_links(const CallView& call, Cost cost) {
    cost.last_resort = call.size > widest_group;
    return cost;
}

}  // namespace

void gather(Schedule& s, int root, Block mine, const Blocks& out) {
    if (s.rank() != root) return s.send(root, mine);
    if (mine.buffer != Buffer::output) s.copy(mine, out[root]);
    receive_from_each(s, out);
}

Traffic rooted_traffic(int size) {
    return {.rounds = 1, .messages = size - 1.0, .blocks = size - 1.0, .mean = (size - 1.0) / size};
}

Cost cost(const CallView& call, Radix /*radix*/) {
    const Traffic pairs = all_pairs(call.size);
    switch (call.collective) {
    case CallKind::alltoall: return call.flat.price(pairs, call.bytes);
    case CallKind::gather:
    case CallKind::scatter: return call.flat.price(rooted_traffic(call.size), call.bytes);
    case CallKind::reduce:
    case CallKind::broadcast: return avoiding_many_links(call, call.flat.price(rooted_traffic(call.size), call.bytes));
    case CallKind::allreduce: return avoiding_many_links(call, call.flat.price(pairs + pairs, call.piece(call.size)));
    default: return avoiding_many_links(call, call.flat.price(pairs, call.bytes));
    }
}

void write(Schedule& s, const CallView& call, Radix /*radix*/) {
    const int root = call.shape.root;
    switch (call.collective) {
    case CallKind::allreduce: {
        const size_t piece = call.piece(call.size);
        return allreduce(s, {call.input(), call.size, piece}, {call.output(), call.size, piece});
    }
    case CallKind::reduce: return reduce(s, root, call.input(), call.output());
    case CallKind::reduce_scatter: return reduce_scatter(s, call.inputs(), call.result(s.rank()));
    case CallKind::broadcast: return broadcast(s, root, call.input(), call.output());
    case CallKind::gather: return gather(s, root, call.contribution(s.rank()), call.outputs());
    case CallKind::scatter: return scatter(s, root, call.inputs(), call.result(s.rank()));
    case CallKind::allgather: return allgather(s, call.contribution(s.rank()), call.outputs());
    default: return alltoall(s, call.inputs(), call.outputs());
    }
}

}  // namespace direct

Cost one_shot::cost(const CallView& call, Radix /*radix*/) {
    Cost cost = call.flat.price(direct::all_pairs(call.size), call.bytes);
    cost.last_resort = call.size > widest_group || call.bytes >= long_vector;
    return cost;
}

// The allreduce of least latency: everyone sends everything to everyone.
void one_shot::write(Schedule& s, const CallView& call, Radix /*radix*/) {
    direct::send_to_all(s, call.input());
    direct::reduce_all(s, call.input(), call.output());
}

}  // namespace comm::algorithms
