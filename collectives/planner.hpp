// The table of algorithms, and the choice among them.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "collectives/call_kind.hpp"
#include "collectives/schedule.hpp"
#include "lib/topology/topology.hpp"

namespace comm {

// One rank's block in the buffer of an uneven collective, in bytes.
struct Extent {
    size_t offset;
    size_t bytes;
};

// As much of a call as an algorithm needs. The input is never written, unless the call is in place as NCCL means it.
struct Shape {
    CallKind collective = CallKind::barrier;
    size_t bytes = 0;    // the call's count, in bytes; 0 if uneven
    size_t element = 1;  // blocks are cut only between elements
    int root = 0;
    bool narrow = false;  // a reduction of floats under 32 bits, which loses precision at every level
    // Of uneven calls: a block for each rank, or only this rank's own for the input of gatherv and output of scatterv.
    std::span<const Extent> inputs;
    std::span<const Extent> outputs;
    bool ordered = false;  // a reduction that is not commutative
};

// Whether any of a communicator's ranks has a GPU, and if so whether all ranks of each host share their GPUs' memory.
enum class Gpus : uint8_t { none, staging, sharing };

// What the ranks' settings and devices ask of the choice.
struct Policy {
    bool reproducible = false;
    std::string_view algorithm;  // taken wherever the collective has one of this name that keeps the arithmetic rules
    bool fewest_links = false;   // for a barrier or a short allgather, whatever that costs in time
    Gpus gpus = Gpus::none;
};

struct Plan {
    const char* algorithm;
    size_t slice;    // bytes of each row in one pass of the pipeline: whole elements, alike on all ranks; 0 for all
    size_t lag = 1;  // slices by which each round trails the one before, and so the slices in flight on a link
    bool grants = false;        // whether some links are faster for knowing what they will receive
    bool mixes_levels = false;  // whether a reduce may have operands both from its own host and from others
};

// Chooses an algorithm, alike on every rank, and appends this rank's part to `schedule`, which has been reset.
Plan plan(const Shape& shape, const Topology& topology, const Policy& policy, Schedule& schedule);

// The names that COMM_ALGORITHM may take for a collective.
std::vector<std::string_view> algorithm_names(CallKind collective);

}  // namespace comm
