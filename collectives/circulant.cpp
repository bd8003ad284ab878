// Reduce-scatter and allgather on a circulant graph, after Träff, with any radix. For any size they take the
// logarithm's number of rounds and send size - 1 blocks, the least possible.
#include "collectives/algorithms.hpp"

namespace comm::algorithms::circulant {

// A member holds partial results for itself and the `held - 1` members ahead. In a round it keeps the nearest
// 1 / radix of them and hands on the rest, in parcels of that length, each to the first member that it is meant for.
void reduce_scatter(Schedule& s, const Team& team, int radix, const Blocks& in, Buffer work, Block result,
                    Divisor divisor) {
    const int me = team.index();
    const auto sum = [&](int at, int count) { return partial(s, work, in.run(me + at, count), at); };
    int held = team.size();
    do {
        const int kept = divide_up(held, radix);
        const auto source = [&](int at, int count) {
            return held == team.size() ? in.run(me + at, count) : sum(at, count);
        };
        // The last parcel may be short. Blocks past its end have one operand fewer, and so steps of their own.
        const int shortest = (held - 1) % kept + 1;
        const auto for_each_step = [&](int parcel, auto step) {
            const int end = std::min(parcel + kept, held);
            const int cut = parcel + shortest;
            in.for_each_run(me + parcel, shortest, [&](int at, int count) { step(parcel + at, count); });
            in.for_each_run(me + cut, end - cut, [&](int at, int count) { step(cut + at, count); });
        };

        for (int parcel = kept; parcel < held; parcel += kept) {
            for_each_step(parcel, [&](int at, int count) { s.send(team.ahead(parcel), source(at, count)); });
        }
        const Division share = divisor.take(radix, kept == 1);
        for_each_step(0, [&](int at, int count) {
            s.reduce(kept == 1 ? result : sum(at, count), share);
            s.operand(source(at, count));
            for (int parcel = kept; parcel + at < held; parcel += kept) s.operand(team.behind(parcel));
        });
        s.end_round();
        held = kept;
    } while (held > 1);
}

// The same graph backwards: a member that holds the blocks of `held` members fetches those of the next ones.
void allgather(Schedule& s, const Team& team, int radix, Block mine, const Blocks& out) {
    const int me = team.index();
    for (int weight = top_weight(team.size(), radix), held = 1; weight > 0; weight /= radix) {
        const int wanted = divide_up(team.size(), weight);
        for (int parcel = held; parcel < wanted; parcel += held) {
            const int length = std::min(held, wanted - parcel);
            out.for_each_run(me, length, [&](int at, int count) {
                s.send(team.behind(parcel), held == 1 ? mine : out.run(me + at, count));
            });
            out.for_each_run(me + parcel, length, [&](int at, int count) {
                s.receive(team.ahead(parcel), out.run(me + parcel + at, count));
            });
        }
        if (held == 1 && mine.buffer != Buffer::output) s.copy(mine, out[me]);
        s.end_round();
        held = wanted;
    }
}

// Of either half.
Traffic traffic(int size, int radix) {
    const Traffic graph = dissemination::traffic(size, radix);
    return {.rounds = graph.rounds, .messages = graph.messages, .rows = 2.0 * (size - 1), .blocks = size - 1.0};
}

Cost cost(const CallView& call, Radix radix) {
    Traffic half = traffic(call.size, radix.near);
    if (call.collective == CallKind::allreduce) return call.flat.price(half + half, call.piece(call.size));
    if (call.uneven()) half.messages = half.rows;
    if (call.collective == CallKind::allgather) return call.flat.price(half, call.bytes);
    half.scratch = divide_up(call.size, radix.near) * (half.rounds + 1);
    if (call.collective == CallKind::reduce_scatter) return call.flat.price(half, call.bytes);
    return call.flat.price(half + direct::rooted_traffic(call.size), call.piece(call.size));
}

void write(Schedule& s, const CallView& call, Radix radix) {
    const Team team = Team::everyone(s);
    const int me = s.rank();
    if (call.collective == CallKind::allgather) {
        return allgather(s, team, radix.near, call.contribution(me), call.outputs());
    }
    if (call.collective == CallKind::reduce_scatter) {
        return reduce_scatter(s, team, radix.near, call.inputs(), Buffer::scratch, call.result(me), call.divisor());
    }
    // An allreduce or a reduce: each rank reduces one piece, and the pieces are collected.
    const Blocks in(call.input(), call.size, s.row());
    const Blocks out(call.output(), call.size, s.row());
    const Buffer work = call.accumulator(me).buffer;
    const Block mine = partial(s, work, in[me], 0);
    reduce_scatter(s, team, radix.near, in, work, mine, call.divisor());
    if (call.collective == CallKind::reduce) return direct::gather(s, call.shape.root, mine, out);
    allgather(s, team, radix.near, mine, out);
}

}  // namespace comm::algorithms::circulant
