#pragma once

#include <cstdint>
#include <ctime>

#include "lib/base/clock.hpp"

namespace comm {

// Tells other threads whether the thread that made it is blocked in a wait that the library does not see, such as
// PyTorch's Future.wait or Python's Event.wait. Those offer no hook, so this asks the kernel.
class WaitDetector {
public:
    WaitDetector();

    // Whether the thread has not run for 10 ms of being asked, and sleeps on a condition variable or a semaphore.
    // Mutexes, sleeps, I/O and Python's GIL are not waits. Where /proc does not tell them apart, they all are.
    [[nodiscard]] bool waiting() noexcept;

private:
    [[nodiscard]] bool in_futex_wait() const;

    int thread_;
    clockid_t cpu_clock_{};
    Duration cpu_time_{};
    Time still_since_;
    uintptr_t python_runtime_ = 0;
    size_t python_runtime_bytes_ = 0;
};

}  // namespace comm
