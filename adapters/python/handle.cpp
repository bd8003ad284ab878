#include "adapters/python/handle.hpp"

#include <chrono>
#include <thread>

namespace comm_python {

void Handle::refuse_collective() {
    if (!closed_) use(submit_refusal);
}

void Handle::note(comm_status_t status) {
    if (status != COMM_OK && !failure_) failure_.emplace(status, comm_last_error());
}

void Handle::report() {
    reported_ = true;
    rethrow_raised();
    throw Failure(*failure_);
}

void Handle::note_if_broken() {
    if (state_ == State::alive) note(comm_async_error(comm));
}

void Handle::check_unbroken() {
    note_if_broken();
    if (failure_) report();
}

void Handle::rethrow_raised() {
    if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
}

void Handle::note_raised(std::exception_ptr raised) {
    if (!raised_) raised_ = std::move(raised);
}

void Handle::require_outside_reduction() const {
    if (reducer_ == std::this_thread::get_id()) refuse("a reduction's function must make no call on its communicator");
}

void Handle::require_open() const {
    require_outside_reduction();
    if (closed_) refuse("the communicator is closed");
}

bool Handle::close(std::optional<double> timeout) {
    if (closed_) return false;
    if (timeout) comm_set_timeout(comm, *timeout);
    closed_ = true;
    return true;
}

void Handle::wait_for_users() const {
    // A forked child has the count of its parent's threads, and not the threads.
    while (users_ > 0 && getpid() == owner_)
        without_gil([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
}

void Handle::flush() {
    if (getpid() != owner_) return;
    wait_for_users();
    note(without_gil([&] { return comm_flush(comm); }));
}

void Handle::destroy() {
    state_ = State::destroying;
    wait_for_users();
    note(without_gil([&] { return comm_destroy(comm); }));
    state_ = State::destroyed;
    if (failure_ && !reported_ && getpid() == owner_) report();
}

void Handle::abort() {
    require_outside_reduction();
    if (state_ != State::alive || getpid() != owner_) return;
    forget_failures();
    ++users_;
    without_gil([&] { comm_abort(comm); });
    --users_;
}

}  // namespace comm_python
