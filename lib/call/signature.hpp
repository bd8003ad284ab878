#pragma once

#include <comm/comm.h>

#include <cstdint>
#include <string>

#include "collectives/planner.hpp"

namespace comm {

// What a call does. The first twelve are the collectives, in their order.
enum class Verb : uint8_t {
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
static_assert(static_cast<int>(Verb::alltoallv) == static_cast<int>(Collective::alltoallv));

constexpr bool is_message(Verb verb) { return verb == Verb::send || verb == Verb::recv; }

constexpr bool reduces(Verb verb) {
    return verb == Verb::allreduce || verb == Verb::reduce || verb == Verb::reduce_scatter ||
           verb == Verb::reduce_scatterv;
}

// Where a call has a root, a rank can finish without having heard from all the others.
constexpr bool has_root(Verb verb) {
    return verb == Verb::reduce || verb == Verb::broadcast || verb == Verb::gather || verb == Verb::scatter;
}

constexpr bool is_numbered(Verb verb) { return verb != Verb::init && verb != Verb::probe; }

// Where only each pair knows its counts, no digest holds them, and the receiver alone finds that they differ.
constexpr bool has_private_counts(Verb verb) { return verb == Verb::alltoallv; }

constexpr Collective collective_of(Verb verb) {
    if (verb == Verb::init) return Collective::barrier;
    return verb == Verb::split || verb == Verb::probe ? Collective::allgather : static_cast<Collective>(verb);
}

// What ranks must agree on in a call. Unused fields are zero.
struct Signature {
    uint64_t count = 0;  // of all the blocks, in allgatherv and reduce_scatterv
    int32_t root = 0;    // or the peer of a message
    Verb verb = Verb::barrier;
    uint8_t dtype = 0;
    uint16_t op = 0;

    bool operator==(const Signature&) const = default;
};

// A collective as it was made.
struct Record {
    uint64_t number = 0;
    uint64_t digest = 0;  // of this call and all before it
    Signature signature;
};

// Both accept any bits, since signatures come from the wire.
std::string_view name_of(Verb verb);
// "allreduce(1024 x float32, sum)"
std::string describe(const Signature& signature);
// "allreduce #1842"
std::string describe(const Record& record);

}  // namespace comm
