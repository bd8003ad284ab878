#pragma once

#include <memory>
#include <vector>

#include "lib/call/signature.hpp"
#include "lib/memory/region.hpp"
#include "lib/reduce/reduce.hpp"

namespace comm {

class Request;
class StreamQueue;

// For a collective that runs on a copy of its input, which may be multiplied by a weight on the way.
struct Staging {
    bool weighted = false;
    uint64_t weight = 0;                   // in its first bytes
    const std::byte* weight_at = nullptr;  // if it is to be read only when the call begins
    std::byte* gpu_room = nullptr;
};

// A call whose arguments have been checked, from its submission until it is done.
struct Call {
    explicit Call(Verb verb, void* on_stream = nullptr) : signature{.verb = verb}, stream(on_stream) {}

    Signature signature;
    void* stream;
    int tag = 0;          // of a message
    uint64_t detail = 0;  // a digest of the counts of an uneven collective, where all ranks know them
    Kernel kernel = nullptr;

    // Empty on a rank where the call does not use the buffer.
    Bytes input;
    MutableBytes output;
    std::vector<Extent> inputs;
    std::vector<Extent> outputs;
    Hold input_hold;
    Hold output_hold;
    std::unique_ptr<Staging> staging;  // null for most

    StreamQueue* gpu = nullptr;    // its communicator's, if a buffer is on the GPU
    std::byte* scratch = nullptr;  // on the GPU, for such a collective
    uint64_t ride = 0;             // once a call that is `ordered` has been submitted

    std::shared_ptr<Request> request;  // which owns the call; null if a blocked caller does
    bool ordered = false;              // on its stream
    bool done = false;
    bool failed = false;
};

}  // namespace comm
