#pragma once

#include <cstdint>

namespace comm {

// What a call does. Algorithms exist for those up to `alltoallv`.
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
    init,     // the barrier that a communicator begins with
    split,    // the allgather of colors and keys
    probe,    // an allgather that sets up GPUs, and is part of init or a split
    refused,  // a collective with a bad argument, which only takes its place in the sequence
    send,
    recv,
};

constexpr bool is_message(CallKind kind) { return kind == CallKind::send || kind == CallKind::recv; }

constexpr bool reduces(CallKind kind) {
    using enum CallKind;
    return kind == allreduce || kind == reduce || kind == reduce_scatter || kind == reduce_scatterv;
}

// Where a call has a root, a rank can finish without having heard from all the others.
constexpr bool has_root(CallKind kind) {
    using enum CallKind;
    return kind == reduce || kind == broadcast || kind == gather || kind == scatter;
}

}  // namespace comm
