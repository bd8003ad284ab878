// A failed request's error belongs to its communicator's handler, but MPI would give a generalized request's to that of
// MPI_COMM_WORLD or MPI_COMM_SELF. So MPI sees each one succeed, and the call that has ended it raises the error here.
#pragma once

#include <span>

#include "abi.hpp"

namespace comm::mpi {

// A generalized request, which owns this.
class Outcome {
public:
    static Outcome& start(Comm comm);

    [[nodiscard]] Request request() const { return request_; }
    void complete(int code);

    // Whether any has failed whose error is yet to be raised.
    static bool any_failed();

    // The arguments of a call that can end several requests. `done` and `indices` are null if it ends all or none.
    struct Statuses {
        Status* array;
        const int* done = nullptr;
        const int* indices = nullptr;
    };
    // After a call on `requests` has returned `code` to this thread. Returns what the program gets in its place.
    static int raise_failures(int code, std::span<const Request> requests, const Statuses* several);

private:
    static int free(void* own);

    Comm comm_{};
    Request request_{};
    int code_ = success;
    Outcome* next_ = nullptr;  // of those that this thread's call has freed
};

}  // namespace comm::mpi
