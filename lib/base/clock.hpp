#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <string>

namespace comm {

using namespace std::chrono_literals;

// For measurements and limits on rates, which go on while the process is stopped or idle.
using Stopwatch = std::chrono::steady_clock;
using Duration = Stopwatch::duration;

// Longer than any job, yet safe to add to a time.
constexpr Duration forever = std::chrono::hours(24 * 365 * 100);

// The clock of every deadline. It stands while the process is stopped, by a signal, a debugger or a cgroup's freezer.
// Linux does not say when that was, so the clock leaves out any long gap between two readings by any threads, and a
// thread that sleeps until a deadline must read it meanwhile: use `Poller`, `wait_until` or `longest_sleep`.
class Clock {
public:
    // The names that <chrono> asks of a clock.
    using duration = Duration;
    using rep = Duration::rep;
    using period = Duration::period;
    using time_point = std::chrono::time_point<Clock>;
    static constexpr bool is_steady = false;

    // For a call that may block for long, during which gaps count in full.
    class Blocking {
    public:
        Blocking() {
            now();
            ++state().blocking;
        }
        Blocking(const Blocking&) = delete;
        ~Blocking() {
            now();
            --state().blocking;
        }
    };

    static time_point now() noexcept {
        State& shared = state();
        while (true) {
            // In this order, so that a thread that loses its core in between does not take that for a gap.
            Duration left_out = shared.left_out.load();
            const Duration time = Stopwatch::now().time_since_epoch() - left_out;
            Duration latest = shared.latest.load();
            if (time - latest < resolution) return time_point(std::max(time, latest));
            if (time - latest > longest_gap && latest != Duration::zero() && shared.blocking == 0) {
                shared.left_out.compare_exchange_strong(left_out, left_out + time - latest - resolution);
            } else if (shared.latest.compare_exchange_strong(latest, time)) {
                return time_point(time);
            }
        }
    }

    // How long a thread may sleep at once when a deadline is `left` away.
    static Duration longest_sleep(Duration left) {
        return left > forever / 2 ? forever : std::clamp(left, Duration::zero(), reading_interval);
    }

private:
    static constexpr Duration reading_interval = 100ms;
    static constexpr Duration longest_gap = 250ms;
    // Of `latest`, which spinning threads would otherwise fight over. It is also what a gap counts for.
    static constexpr Duration resolution = 5ms;

    struct State {
        std::atomic<Duration> latest{};  // reading
        std::atomic<Duration> left_out{};
        std::atomic<int> blocking{0};
    };
    static State& state() {
        static constinit State of_process;
        return of_process;
    }
};

using Time = Clock::time_point;

// Sleeps on a condition variable until `done`, and returns false at the deadline.
template <class Condition, class Lock, class Done>
bool wait_until(Condition& condition, Lock& lock, Time deadline, Done done) {
    while (!done()) {
        const Duration left = deadline - Clock::now();
        if (left <= Duration::zero()) return false;
        condition.wait_for(lock, Clock::longest_sleep(left));
    }
    return true;
}

constexpr double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

constexpr Duration from_seconds(double seconds) {
    if (seconds >= to_seconds(forever)) return forever;
    return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace comm
