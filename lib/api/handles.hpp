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

}  // namespace comm
