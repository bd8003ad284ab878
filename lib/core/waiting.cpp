#include "lib/core/waiting.hpp"

#include <poll.h>
#include <sched.h>

namespace comm {
namespace {

using namespace std::chrono_literals;

// Most waits on shared memory end within these, and so never read the clock.
constexpr unsigned untimed_polls = 32;
constexpr Duration warn_after = 1min;
constexpr Duration longest_wakeup = 100ms;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
}

}  // namespace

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
    if (now - since_ < limits_.spin) {
        relax();
    } else if (now - since_ < limits_.yield) {
        sched_yield();
    } else {
        return false;
    }
    return true;
}

Sleep::Sleep(std::span<const Blocker> blockers, const Doorbell& doorbell)
    : blockers_(blockers), doorbell_(doorbell), wakeups_{{doorbell.descriptor(), POLLIN}} {
    for (const Blocker& blocker : blockers_) {
        try {
            if (blocker.link != nullptr) blocker.link->arm(blocker.interest, wakeups_);
        } catch (const Error& error) {
            throw LinkFailure{blocker.peer, error};
        }
    }
}

void Sleep::until(Time deadline) {
    std::vector<pollfd> watched;
    watched.reserve(wakeups_.size());
    for (const Wakeup& wakeup : wakeups_) watched.push_back({wakeup.descriptor, wakeup.events, 0});
    const Time start = Clock::now();
    const int64_t left = std::chrono::nanoseconds(std::max(deadline - start, Duration::zero())).count();
    const timespec limit{left / std::nano::den, left % std::nano::den};
    if (ppoll(watched.data(), watched.size(), &limit, nullptr) < 0 && errno != EINTR) {
        throw system_error("wait for peers");
    }
    const auto slept = static_cast<uint64_t>(std::chrono::nanoseconds(Clock::now() - start).count());
    for (const Blocker& blocker : blockers_) {
        if (blocker.link != nullptr) blocker.link->counters().nanoseconds_stalled.add(slept);
    }
    if (watched.front().revents != 0) doorbell_.clear();
}

void Sleep::end() {
    for (const Blocker& blocker : blockers_) {
        try {
            if (blocker.link != nullptr) blocker.link->disarm();
        } catch (const Error& error) {
            throw LinkFailure{blocker.peer, error};
        }
    }
}

// Short timeouts leave room for a question, a silence and its relay.
Duration Watchdog::period() const { return std::clamp<Duration>(timeout_ / 4, 1us, 1s); }

Time Watchdog::due(Time since) const { return since + suspended_ + std::min(timeout_, (inquiries_ + 1) * period()); }

void Watchdog::check(Time since, Time polled, std::vector<int> peers, const std::string& activity, bool in_collective) {
    // A process that was itself stopped must hear from the others before it blames them, so it repeats a period.
    if (const Duration overdue = polled - due(since); overdue > period() + longest_wakeup)
        suspended_ += overdue + period();
    const Duration waited = polled - since - suspended_;
    inquiries_ = std::max<int64_t>(waited / period(), 1);
    control_.stall(std::move(peers), activity, polled, period() / 2);
    if (waited >= timeout_) {
        control_.fail(Error(COMM_ERR_TIMEOUT, "{} timed out after {:g} s: {}", activity, to_seconds(timeout_),
                            control_.blame(in_collective)));
    } else if (waited >= warn_after && !std::exchange(warned_, true)) {
        control_.team().log(LogLevel::warn, "{} has waited for a minute: {}", activity, control_.blame(in_collective));
    }
}

}  // namespace comm
