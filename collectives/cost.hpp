// The cost model: what an algorithm asks of the links, and how long that takes.
#pragma once

#include "lib/topology/topology.hpp"

namespace comm::algorithms {

// Orders of magnitude, true of any current server.
constexpr double context_switch_seconds = 1.5e-6;
constexpr double copy_step_seconds = 2e-8;
// On a host's segment: from a write until others see it, to fetch one more slot beside others, and to copy a byte.
constexpr double segment_round_seconds = 2e-7;
constexpr double slot_seconds = 1.5e-8;
constexpr double segment_byte_seconds = 5e-11;
constexpr double across_nodes = 3;  // times as much
// Bytes that a rank writes to the segment in a step of a pipeline: what its cache holds, or what is worth a turn.
constexpr double segment_slice = 256 << 10;
constexpr double crowded_segment_slice = 512 << 10;

// An algorithm's theory, on one level. Volumes are in blocks.
struct Traffic {
    int rounds = 0;          // that wait for a message
    int turns = rounds;      // on a shared core, that the average rank needs for them
    double messages = 0;     // that the busiest rank sends, plus those that it receives
    double rows = messages;  // in those messages: once sliced, each row costs as much as a message
    double blocks = 0;       // that the busiest rank sends, or receives if that is more
    double mean = blocks;    // that the average rank sends
    double path = blocks;    // that must move one after another, if nothing is sliced
    double copies = 0;       // steps that only move data within a rank
    double scratch = 0;      // blocks of scratch, times the rounds for which they are live

    // One algorithm after another.
    friend Traffic operator+(const Traffic& a, const Traffic& b) {
        return {.rounds = a.rounds + b.rounds,
                .turns = a.turns + b.turns,
                .messages = a.messages + b.messages,
                .rows = a.rows + b.rows,
                .blocks = a.blocks + b.blocks,
                .mean = a.mean + b.mean,
                .path = a.path + b.path,
                .copies = a.copies + b.copies,
                .scratch = a.scratch + b.scratch};
    }
};

// Traffic at the prices of its links. Times are in seconds.
struct Cost {
    size_t row = 0;            // of the schedule, or 0 if it is better not sliced
    double latency = 0;        // of all rounds
    double overhead = 0;       // of all steps, if nothing is sliced
    double per_slice = 0;      // the overhead of each slice otherwise, and its wait for the one before
    double busy = 0;           // for which the busiest link carries bytes
    double path = 0;           // for which bytes move one after another, if nothing is sliced
    double widest_slice = 0;   // bytes, as the links like it
    double window = 0;         // bytes that the links need in flight
    double scratch_bytes = 0;  // if every slice in flight were a whole row
    bool last_resort = false;  // it has a drawback that is not time
};

// The stages of a two-level algorithm use different links, so a pipeline runs them side by side.
Cost overlap(size_t row, const Cost& near, const Cost& far);

struct Timing {
    double seconds;
    size_t slice;  // as in Plan
    size_t lag = 1;
};

// Chooses the number of slices, and says how long the call then takes.
Timing best_timing(const Cost& cost);

// Ranks joined by one kind of link.
struct Level {
    int size;
    LinkCost link;
    int crowding;  // ranks that share a core
    int sharers;   // ends of links that share whatever carries their bytes: a core, or a host's network

    [[nodiscard]] Level shared_by(int ranks) const { return {size, link, crowding, ranks}; }
    [[nodiscard]] double turn_latency() const { return crowding > 1 ? crowding * context_switch_seconds : 0; }
    [[nodiscard]] double round_latency() const { return link.latency + turn_latency(); }
    // With blocks of `block` bytes, which is also the cost's row.
    [[nodiscard]] Cost price(const Traffic& traffic, size_t block) const;
};

}  // namespace comm::algorithms
