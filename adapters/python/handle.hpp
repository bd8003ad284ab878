// A comm_t that Python's threads share, and that none may destroy while another is inside the library with it.
#pragma once

#include <comm/comm.h>
#include <unistd.h>

#include <exception>
#include <memory>
#include <optional>
#include <thread>

#include "adapters/python/errors.hpp"
#include "adapters/python/interpreter.hpp"

namespace comm_python {

class Handle {
public:
    // Keeps `destroy` waiting. It is made and ended with the GIL, and refused once the communicator is closed.
    class Use {
    public:
        explicit Use(Handle& handle) : users_(&handle.users_, [](int* users) { --*users; }) {
            ++handle.users_;
            handle.require_open();
        }

    private:
        std::unique_ptr<int, void (*)(int*)> users_;
    };

    // Marks this thread as inside a reduction's function, where a call on the communicator would wait for itself. The
    // library's own check knows only this thread, and `split`, `shrink`, `grow` and `close` run on another.
    class Reducing {
    public:
        explicit Reducing(Handle& handle) : handle_(handle) { handle_.reducer_ = std::this_thread::get_id(); }
        Reducing(const Reducing&) = delete;
        Reducing& operator=(const Reducing&) = delete;
        ~Reducing() { handle_.reducer_ = {}; }

    private:
        Handle& handle_;
    };

    explicit Handle(comm_t made)
        : comm(made), rank(comm_get_rank(made)), size(comm_get_size(made)), device(comm_get_device(made)) {}

    const comm_t comm;  // NOLINT(misc-misplaced-const): the handle is what never changes
    const int rank;
    const int size;
    const int device;

    // Gives what `function(comm)` does, which runs without the GIL.
    template <class Function>
    auto use(Function function) {
        const Use used(*this);
        return without_gil([&] { return function(comm); });
    }

    // Takes a place in the sequence of collectives, so that ranks which made the call get a mismatch.
    void refuse_collective();

    // The library takes any look at a request for the report of its failure. So a failure that was only seen here is
    // kept, and `destroy` throws it.
    void note_if_broken();
    void mark_reported() { reported_ |= failure_.has_value(); }
    // After an abort or a shrink, the caller knows that the communicator is broken.
    void forget_failures() { reported_ = true; }
    void check_unbroken();
    // What a reduction's function raises is thrown once, in place of the failure that it causes.
    void note_raised(std::exception_ptr raised);
    void rethrow_raised();

    void require_outside_reduction() const;
    // Requires that too.
    void require_open() const;
    // Refuses new calls, and says whether it was open until now. Those in flight get the timeout, if one is given.
    bool close(std::optional<double> timeout);
    [[nodiscard]] bool closed() const { return closed_; }
    // These two follow `close`. Another thread's `abort` ends the wait of `flush`.
    void flush();
    void destroy();
    [[nodiscard]] bool destroyed() const { return state_ == State::destroyed; }
    void abort();

private:
    enum class State { alive, destroying, destroyed };

    void note(comm_status_t status);
    [[noreturn]] void report();
    void wait_for_users() const;

    pid_t owner_ = getpid();
    State state_ = State::alive;
    bool closed_ = false;
    int users_ = 0;
    std::thread::id reducer_;  // the library runs one function at a time
    bool reported_ = false;
    std::optional<Failure> failure_;
    std::exception_ptr raised_;
};

// A collective that the library refuses, since no buffer holds this count.
inline void submit_refusal(comm_t comm) {
    comm_allreduce(nullptr, nullptr, SIZE_MAX, COMM_UINT8, COMM_SUM, comm, nullptr);
}

// The base of libcomm.Communicator.
struct Member {
    std::shared_ptr<Handle> handle;
};

}  // namespace comm_python
