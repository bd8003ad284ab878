// All that the backend asks of Python.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <optional>
#include <thread>
#include <utility>

namespace comm_torch {

// Runs Python's signal handlers, and throws what they raise. For a thread that has been waiting for a while.
inline void handle_signals() {
    // Only the main thread runs handlers, and another may not take the lock once the interpreter is ending.
    if (gettid() != getpid() || Py_IsInitialized() == 0) return;
    const pybind11::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

// Repeats `wait_for(slice)` until it returns true, or a signal's handler throws. A timeout of zero is none.
// As on libcomm's own clock, a long gap is taken for a stop of the process, and counts for little.
template <class Wait>
bool wait_interruptibly(std::chrono::milliseconds timeout, const Wait& wait_for) {
    constexpr std::chrono::milliseconds slice(100);
    const bool limited = timeout.count() > 0;
    constexpr std::chrono::steady_clock::duration longest_gap = std::chrono::milliseconds(250);
    std::chrono::steady_clock::duration waited{};
    auto last = std::chrono::steady_clock::now();
    for (auto left = timeout; !limited || left.count() > 0; handle_signals()) {
        if (wait_for(limited ? std::min(left, slice) : slice)) return true;
        const auto now = std::chrono::steady_clock::now();
        const auto gap = now - std::exchange(last, now);
        waited += std::min(gap, longest_gap);
        left = timeout - std::chrono::floor<std::chrono::milliseconds>(waited);
    }
    return false;
}

// Makes a blocking call on another thread. If a signal's handler throws meanwhile, `stop()` must end that call.
template <class Call, class Stop>
auto call_interruptibly(const Call& call, const Stop& stop) {
    auto outcome = std::async(std::launch::async, call);
    const auto over = [&](std::chrono::milliseconds slice) {
        return outcome.wait_for(slice) == std::future_status::ready;
    };
    try {
        wait_interruptibly({}, over);
    } catch (...) {
        do stop();  // again, since the call may not have begun
        while (!over(std::chrono::milliseconds(10)));
        throw;
    }
    return outcome.get();
}

// Waits for a condition that wakes nobody, and says whether it came to hold.
template <class Condition>
bool poll_for(std::chrono::milliseconds longest, Condition holds) {
    for (const auto end = std::chrono::steady_clock::now() + longest; !holds();) {
        if (std::chrono::steady_clock::now() >= end) return false;
        std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return true;
}

template <class Condition>
bool poll_interruptibly(std::chrono::milliseconds timeout, Condition holds) {
    return wait_interruptibly(timeout, [&](std::chrono::milliseconds slice) { return poll_for(slice, holds); });
}

// Lets other Python threads run, whether or not PyTorch's binding of the current call already does.
class WithoutGil {
public:
    WithoutGil() {
        if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released_.emplace();
    }

private:
    std::optional<pybind11::gil_scoped_release> released_;
};

}  // namespace comm_torch
