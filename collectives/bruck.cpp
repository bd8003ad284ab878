// Bruck's all-to-all, with any radix: few messages, at the price of forwarding each block several times.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::bruck {
namespace {

// A block travels its distance one digit at a time. On whichever rank it is, it waits in the output's slot for
// the rank that far behind, which on the last rank is its place. This moves it by the digit of `weight`.
void forward(Schedule& s, const Blocks& out, int radix, int weight) {
    const int size = s.size();
    const int reach = std::min(weight * radix, size);
    const int inbox = size;  // scratch is an outbox and an inbox, of so many rows each

    // Visits the runs of slots whose blocks make the `hop`, each with its row in a box. Returns the next free row.
    const auto for_each_run = [&](int hop, int row, auto visit) {
        for (int distance = hop; distance < size; distance += weight * radix) {
            const int length = std::min(weight, size - distance);
            const int first = s.behind(distance + length - 1);
            out.for_each_run(first, length, [&](int at, int count) { visit(out.run(first + at, count), row + at); });
            row += length;
        }
        return row;
    };

    for (int hop = weight, row = 0; hop < reach; hop += weight) {
        row = for_each_run(hop, row, [&](Block run, int at) { s.copy(run, scratch(s, at, run.bytes)); });
    }
    s.end_round();
    for (int hop = weight, row = 0; hop < reach; hop += weight) {
        size_t bytes = 0;
        const int next = for_each_run(hop, row, [&](Block run, int /*at*/) { bytes += run.bytes; });
        s.send(s.ahead(hop), scratch(s, row, bytes));
        s.receive(s.behind(hop), scratch(s, inbox + row, bytes));
        row = next;
    }
    s.end_round();
    for (int hop = weight, row = inbox; hop < reach; hop += weight) {
        row = for_each_run(hop, row, [&](Block run, int at) { s.copy(scratch(s, at, run.bytes), run); });
    }
    s.end_round();
}

}  // namespace

Cost cost(const CallView& call, Radix radix) {
    const Traffic graph = dissemination::traffic(call.size, radix.near);
    const double size = call.size;
    const double forwarded = graph.rounds * size * (radix.near - 1) / radix.near;
    return call.flat.price({.rounds = graph.rounds,
                            .messages = graph.messages,
                            .rows = 2 * forwarded,
                            .blocks = 2 * forwarded,  // packing and unpacking cost as much again
                            .copies = 3 * size,
                            .scratch = 2 * size * 3 * graph.rounds},
                           call.bytes);
}

void write(Schedule& s, const CallView& call, Radix radix) {
    const Blocks in = call.inputs();
    const Blocks out = call.outputs();
    for (int distance = 0; distance < s.size(); ++distance) s.copy(in[s.ahead(distance)], out[s.behind(distance)]);
    s.end_round();
    for (int weight = 1; weight < s.size(); weight *= radix.near) forward(s, out, radix.near, weight);
}

}  // namespace comm::algorithms::bruck
