#pragma once

#include <cstdint>

namespace comm {

// What a call does. Algorithms exist for those up to `exscan`.
enum class CallKind : uint8_t {
    barrier,
    allreduce,
    reduce,
    reduce_scatter,
    broadcast,
    gather,
    scatter,
    allgather,
    alltoall,
    allgatherv,
    reduce_scatterv,
    alltoallv,
    gatherv,
    scatterv,
    scan,
    exscan,
    init,     // the barrier that a communicator begins with
    split,    // the allgather of colors and keys
    grow,     // an allgather of the members of a grow
    probe,    // an allgather that sets up GPUs, and is part of init or a split
    refused,  // a collective with a bad argument, which only takes its place in the sequence
    send,
    recv,
};

constexpr bool is_message(CallKind kind) { return kind == CallKind::send || kind == CallKind::recv; }

// Whether the library makes the call itself, for a new communicator. All but `init` are allgathers.
constexpr bool sets_up(CallKind kind) { return kind >= CallKind::init && kind <= CallKind::probe; }

constexpr bool is_scan(CallKind kind) { return kind == CallKind::scan || kind == CallKind::exscan; }

constexpr bool reduces(CallKind kind) {
    using enum CallKind;
    return kind == allreduce || kind == reduce || kind == reduce_scatter || kind == reduce_scatterv || is_scan(kind);
}

constexpr bool has_root(CallKind kind) {
    using enum CallKind;
    return kind == reduce || kind == broadcast || kind == gather || kind == scatter || kind == gatherv ||
           kind == scatterv;
}

// Whether no rank can finish the collective before every other has entered it.
constexpr bool hears_from_all(CallKind kind) { return !has_root(kind) && !is_scan(kind) && kind != CallKind::refused; }

}  // namespace comm
