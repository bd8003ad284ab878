// InfiniBand cards that exist only in this process, in place of libibverbs' own. What a queue pair sends comes back to
// it, so any number of peers can be made up. A program that links this must export its symbols.
#pragma once

#include <cstddef>

namespace mirror_cards {

constexpr size_t count = 8;

struct Usage {
    size_t queue_pairs = 0;
    size_t queue_pairs_ever_made = 0;
    // Each registration, and each queue as a ConnectX card lays it out.
    size_t pinned_bytes = 0;
    // Completions that found their queue full, which a real card answers by failing all of its queue pairs.
    size_t overruns = 0;
};

Usage usage();

}  // namespace mirror_cards
