// A program that goes on whatever dies: it shrinks after any failure, and grows whenever it is too small.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "tests/harness/failing_allocations.hpp"
#include "tests/join/support.hpp"

namespace growing {

struct Usage {
    ptrdiff_t descriptors;
    ptrdiff_t threads;
    ptrdiff_t shared_mappings;
    size_t heap;

    static Usage now();
};

// A fault at one allocation of a process's next grow or join.
struct Strike {
    uint64_t allocation = 0;                             // 0: none
    harness::Failing failing = harness::Failing::never;  // with that, the process is killed there
};

// What the players and their supervisor share. A process keeps its slot, whatever its rank.
struct Board {
    struct Slot {
        std::atomic<int64_t> sum_of_pids;  // in its latest allreduce at full size
        std::atomic<int> rank;
        std::atomic<bool> wants_usage;
        Usage usage;
        Strike strike;
        std::atomic<bool> armed;
    };
    comm_unique_id_t id;
    std::atomic<bool> has_id;
    std::atomic<bool> stop;
    std::atomic<bool> looks_first{true};  // whether some grows are of 0; it changes only at full size
    std::atomic<int> missed_strikes;      // since the call made fewer allocations
    std::atomic<int> failed_grows;
    std::array<Slot, 64> slots;
};

constexpr int exit_for_memory = 2;

// Without `first_rank` it is a newcomer. It exits with 0 when told to stop, and with 1 if the library misbehaves.
[[noreturn]] void play(Board& board, size_t slot, int full_size, std::optional<int> first_rank);

}  // namespace growing
