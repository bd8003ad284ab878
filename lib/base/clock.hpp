#pragma once

#include <algorithm>
#include <chrono>
#include <string>

namespace comm {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Time = Clock::time_point;

// Longer than any job, yet safe to add to a time.
constexpr Duration forever = std::chrono::hours(24 * 365 * 100);

constexpr double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

constexpr Duration from_seconds(double seconds) {
    if (seconds >= to_seconds(forever)) return forever;
    return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

// The timeout for poll and epoll_wait that ends no earlier than `deadline`, or after an hour.
inline int milliseconds_until(Time deadline) {
    const Duration left = std::clamp<Duration>(deadline - Clock::now(), Duration::zero(), std::chrono::hours(1));
    return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
}

}  // namespace comm
