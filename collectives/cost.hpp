// The cost model: what an algorithm asks of the links, and how long that takes.
#pragma once

#include <cstddef>

#include "collectives/topology.hpp"

namespace comm::algorithms {

// An algorithm's theory, for one pass over one tier. Volumes are in blocks.
struct Traffic {
    int rounds = 0;         // that wait for a message
    double messages = 0;    // that the busiest rank sends, plus those that it receives
    double blocks = 0;      // that the busiest rank sends, or receives if that is more
    double mean = blocks;   // that the average rank sends
    double path = blocks;   // that must move one after another, if nothing is sliced
    double copies = 0;      // steps that only move data within a rank
    double scratch = 0;     // blocks of scratch, times the rounds for which they are live

    // One algorithm after another.
    friend Traffic operator+(const Traffic& a, const Traffic& b) {
        return {a.rounds + b.rounds, a.messages + b.messages, a.blocks + b.blocks,  a.mean + b.mean,
                a.path + b.path,     a.copies + b.copies,     a.scratch + b.scratch};
    }
};

// Traffic at the prices of its links. Times are in seconds.
struct Cost {
    size_t row = 0;            // of the schedule, or 0 if it is better not sliced
    double latency = 0;        // of all rounds
    double tick = 0;           // the latency that each further slice adds
    double overhead = 0;       // of the steps of one slice
    double busy = 0;           // for which the busiest link carries bytes
    double path = 0;           // for which bytes move one after another, if nothing is sliced
    double link_slices = 1;    // that give messages the length which the links like
    double scratch_bytes = 0;  // if one slice were the whole row
    bool last_resort = false;  // it has a drawback that is not time
};

// The stages of a two-level algorithm use different links, so a pipeline runs them side by side.
Cost overlap(const Cost& near, const Cost& far);

struct Timing {
    double seconds;
    size_t slice;  // as in Plan
};

// Chooses the number of slices, and says how long the call then takes.
Timing best_timing(const Cost& cost);

// Ranks joined by one kind of link.
struct Tier {
    int size;
    LinkCost link;
    int crowding;  // ranks that share a core
    int sharers;   // ranks that share whatever carries their bytes: a core, or their host's network

    [[nodiscard]] Tier shared_by(int ranks) const { return {size, link, crowding, ranks}; }
    [[nodiscard]] double round_latency() const;
    // With blocks of `block` bytes, each one row.
    [[nodiscard]] Cost price(const Traffic& traffic, size_t block) const;
};

}  // namespace comm::algorithms
