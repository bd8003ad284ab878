#pragma once

#include <string>

#include "collectives/call_kind.hpp"

namespace comm {

constexpr bool is_numbered(CallKind kind) { return kind != CallKind::init && kind != CallKind::probe; }

// Where only each pair knows its counts, no digest holds them, and the receiver alone finds that they differ.
constexpr bool has_private_counts(CallKind kind) {
    return kind == CallKind::alltoallv || kind == CallKind::gatherv || kind == CallKind::scatterv;
}

// A reduction by the caller's function has a signature that counts bytes, and this in place of an operation.
struct CustomOp {
    static constexpr uint16_t marker = 1 << 15;
    static constexpr uint16_t ordered = 1 << 14;              // not commutative
    static constexpr uint16_t longest_element = ordered - 1;  // in the other bits. It stands for any longer one too.
};

// What ranks must agree on in a call. Unused fields are zero.
struct Signature {
    uint64_t count = 0;  // of all the blocks, in allgatherv and reduce_scatterv
    int32_t root = 0;    // or the peer of a message
    CallKind kind = CallKind::barrier;
    uint8_t dtype = 0;
    uint16_t op = 0;  // or the flags of a receive

    bool operator==(const Signature&) const = default;
};

// A collective as it was made.
struct Record {
    uint64_t number = 0;
    uint64_t digest = 0;  // of this call and all before it
    Signature signature;
};

// Both accept any bits, since signatures come from the wire.
std::string_view name_of(CallKind kind);
// "allreduce(1024 x float32, sum)"
std::string describe(const Signature& signature);
// "allreduce #1842"
std::string describe(const Record& record);

}  // namespace comm
