// What lies behind the API's handles, and how a call gets past this thread's open group to its communicator.
#pragma once

#include "lib/api/boundary.hpp"
#include "lib/communicator/communicator.hpp"

struct comm_request {
    std::shared_ptr<comm::Request> request;
    unsigned generation = comm::fork_generation();
};

namespace comm {

// For queries that need neither threads nor descriptors.
inline Communicator& any_communicator(comm_t comm) { return static_cast<Communicator&>(required(comm, "comm")); }

inline Communicator& communicator(comm_t comm) {
    Communicator& found = any_communicator(comm);
    if (found.inherited()) throw Error(COMM_ERR_ARGUMENT, "comm belongs to the process that forked this one");
    return found;
}

inline int checked_rank(const Communicator& communicator, int rank, const char* name) {
    if (rank < 0 || rank >= communicator.size()) {
        throw Error(COMM_ERR_ARGUMENT, "{} is {}, but the ranks are 0 to {}", name, rank, communicator.size() - 1);
    }
    return rank;
}

// Runs the call to its end, queues it on its stream, or adds it to this thread's open group.
void dispatch(Communicator& communicator, Call& call);

// Has a collective with a bad argument take its place in the sequence, without waiting for earlier calls.
void dispatch_refusal(Communicator& communicator);

// Throws if this thread's open group has calls on the communicator, which `function` would overtake.
void check_not_grouped(const Communicator& communicator, const char* function);

}  // namespace comm
