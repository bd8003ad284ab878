// What lies behind the API's handles, and checks of arguments that many functions take.
#pragma once

#include <cmath>

#include "lib/api/boundary.hpp"
#include "lib/communicator/communicator.hpp"

struct comm_request {
    [[nodiscard]] bool inherited() const { return generation != comm::fork_generation(); }

    std::shared_ptr<comm::Request> request;
    unsigned generation = comm::fork_generation();
    bool embedded = false;  // in its request, and so not allocated apart
};

namespace comm {

// For queries that need neither threads nor descriptors.
inline Communicator& any_communicator(comm_t comm) { return static_cast<Communicator&>(required(comm, "comm")); }

inline Communicator& communicator(comm_t comm) {
    Communicator& found = any_communicator(comm);
    if (found.inherited()) throw Error(COMM_ERR_ARGUMENT, "comm belongs to the process that forked this one");
    return found;
}

// A call that is lost for want of memory would leave its peers waiting, or matching the next one.
template <class Action>
void breaking_without_memory(Communicator& communicator, const char* where, Action action) {
    try {
        action();
    } catch (const std::bad_alloc&) {
        communicator.fail(current_error(), where);
        throw;
    }
}

inline int checked_rank(const Communicator& communicator, int rank, const char* name) {
    if (rank < 0 || rank >= communicator.size()) {
        throw Error(COMM_ERR_ARGUMENT, "{} is {}, but the ranks are 0 to {}", name, rank, communicator.size() - 1);
    }
    return rank;
}

inline Duration checked_seconds(double seconds, const char* name) {
    if (std::isnan(seconds) || seconds < 0)
        throw Error(COMM_ERR_ARGUMENT, "{} is {}, and must be 0 or more", name, seconds);
    return from_seconds(seconds);
}

}  // namespace comm
