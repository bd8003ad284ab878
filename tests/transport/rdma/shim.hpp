// Stands between the library and Soft-RoCE, to watch what it asks of a card and to play a card's faults. A program that
// links this must export its symbols. Each rank has a shim of its own.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace shim {

struct QueuePair {
    ibv_qp* pair;
    bool connected = false;
    uint32_t inline_bytes = 0;
    size_t requests_posted = 0;
    size_t bytes_posted = 0;
};

// Those that exist now.
std::vector<QueuePair> queue_pairs();
size_t queue_pairs_ever_made();

// Puts a connected queue pair in the error state, and says whether there was one.
bool break_queue_pair(size_t choice);
void break_every_queue_pair();

// The card refuses a queue pair that asks for more, and gives one no more than it asks for.
void limit_inline_bytes(uint32_t bytes);

// Runs before each move to "ready to receive", where a kernel looks for the route. Unless it returns 0, the move fails
// with that code.
void before_routing(std::function<int()> step);

struct Registrations {
    size_t ever = 0;
    size_t now = 0;
};
// Those that cover any part of `memory`.
Registrations registrations_of(std::span<const std::byte> memory);

}  // namespace shim
