// Failures travel as exceptions to the MPI function that the program called, and from there to an error handler.
#pragma once

#include <stdexcept>
#include <string>

#include "abi.hpp"

namespace comm::mpi {

class Error : public std::runtime_error {
public:
    Error(int code, const std::string& cause) : std::runtime_error(cause), code_(code) {}
    [[nodiscard]] int code() const { return code_; }

private:
    int code_;
};

// Without a cause, the error class says all there is to say.
[[noreturn, gnu::cold]] void fail(int code, const char* cause = "");
[[noreturn, gnu::cold]] void fail_in_libcomm(comm_status_t status);

inline void check(int code) {
    if (code != success) fail(code);
}

inline void check(comm_status_t status) {
    if (status != COMM_OK) fail_in_libcomm(status);
}

// Logs the cause of the exception being handled, which an error class cannot carry, and returns the class.
[[gnu::cold]] int current_error() noexcept;

// Gives the error to the communicator's handler, which may end the process, throw or jump.
[[gnu::cold]] int raise(Comm comm, int code);

template <class Action>
int code_of(Action action) noexcept {
    try {
        action();
        return success;
    } catch (...) {
        return current_error();
    }
}

template <class Action>
int raising(Comm comm, Action action) {
    const int code = code_of(action);
    return code == success ? success : raise(comm, code);
}

}  // namespace comm::mpi
