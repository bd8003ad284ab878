#include "lib/communicator/waiting.hpp"

#include <sched.h>

namespace comm {
namespace {

// Most waits on shared memory end within these, and so never read the clock.
constexpr unsigned untimed_polls = 32;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
}

}  // namespace

void WaitHook::wait(Request& request) const {
    while (function != nullptr && !request.wait_until(Clock::now() + interval)) run();
    request.wait();
}

bool Backoff::pause() {
    const unsigned first_timed = limits_.spin > Duration::zero() ? untimed_polls : 0;
    if (polls_ < first_timed) {
        ++polls_;
        return true;
    }
    const Time now = Clock::now();
    if (polls_ == first_timed) {
        ++polls_;
        since_ = now;
    }
    waited_ = now - since_;
    if (waited_ < limits_.spin) {
        relax();
        return true;
    }
    limits_.hook.run();
    if (waited_ >= limits_.yield) return false;
    sched_yield();
    return true;
}

void Sleep::begin(std::span<const Blocker> blockers) {
    blockers_.assign(blockers.begin(), blockers.end());
    poller_.reset();
    poller_.watch(waker_.begin_sleep(), POLLIN);
    for (const Blocker& blocker : blockers_) {
        if (blocker.link != nullptr) blaming(blocker.peer, [&] { blocker.link->arm(blocker.interest, poller_); });
    }
}

void Sleep::until(Time deadline) {
    const auto start = Stopwatch::now();
    poller_.wake_by(deadline);
    poller_.wait();
    const auto slept = static_cast<uint64_t>(std::chrono::nanoseconds(Stopwatch::now() - start).count());
    for (const Blocker& blocker : blockers_) {
        if (blocker.link != nullptr) blocker.link->counters().nanoseconds_stalled.add(slept);
    }
}

void Sleep::end() {
    waker_.end_sleep();
    for (const Blocker& blocker : blockers_) {
        if (blocker.link != nullptr) blaming(blocker.peer, [&] { blocker.link->disarm(); });
    }
}

}  // namespace comm
