#pragma once

#include "lib/p2p/queues.hpp"

namespace comm {

// A receive that no message has matched.
struct Posted {
    Task* task;
    uint64_t order;
};

// A receive is *open* while it needs nothing of any one peer: it is from any source or standing, and no message has
// matched it. The MatchQueue that matches it takes it over. A rank's queues all share this.
struct OpenReceives {
    static bool takes(const Call& receive) {
        return receive.signature.root == COMM_ANY_SOURCE || receive.has_flag(COMM_RECV_STANDING);
    }

    TaskList tasks;
    KeyedFifo<int32_t, Posted> from_any;  // by tag; the others are posted with their source's queue
    uint64_t events = 0;                  // orders the postings of receives, and the arrivals of unexpected messages
};

}  // namespace comm
