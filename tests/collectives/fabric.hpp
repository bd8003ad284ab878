// An in-memory network for thousands of real executors on one thread. A seed decides the order of everything.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lib/collective/executor.hpp"

namespace fabric {

struct Conditions {
    uint64_t seed = 0;
    size_t capacity = 4096;  // bytes that a link holds in each direction; at least a header
    bool zero_copy = false;  // every other link then reads the caller's buffers in place
    int absent = -1;         // a rank that never makes the call
    int64_t cut_after = -1;  // the link that makes the next delivery after so many fails
    size_t lag = 1;          // slices in flight
};

// One rank's call.
struct Part {
    const comm::Schedule* schedule;
    size_t slice;
    comm::Binding binding;
};

struct Outcome {
    bool done = false;
    int blamed = -1;  // the peer whose link failed
    int links = 0;
    uint64_t bytes_sent = 0;
};

// Runs until nothing can move. A rank runs only when woken for something that its executor said it waits for.
// Throws what an executor throws, unless that is a failed link.
std::vector<Outcome> run(std::span<const Part> parts, const Conditions& conditions);

}  // namespace fabric
