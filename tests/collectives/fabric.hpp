// An in-memory network for thousands of real executors on one thread, with real rings on a real segment where the
// topology has one. A seed decides the order of everything.
#pragma once

#include <array>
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
    int quitter = -1;        // a rank that gives up the call
    int quit_after = 0;      // turns
};

// One rank's call.
struct Part {
    const comm::Schedule* schedule;
    size_t slice;
    comm::Binding binding;
    std::array<comm::MutableBytes, 2> buffers;  // all that `binding` names
    bool kernel_copies;                         // on a segment, wherever they are possible
};

struct Outcome {
    bool done = false;
    int blamed = -1;   // the peer whose link failed, or that gave up
    bool cut = false;  // one of its links
    int links = 0;
    uint64_t bytes_sent = 0;    // over links
    uint64_t bytes_copied = 0;  // into and out of the segment
};

// Runs until nothing can move. A rank runs only when woken for something that its executor said it waits for.
// Once a rank's call has ended, its buffers hold other bytes until the others have ended too.
// Throws what an executor throws, unless that is a failed link.
std::vector<Outcome> run(std::span<const Part> parts, const comm::Topology& topology, const Conditions& conditions);

}  // namespace fabric
