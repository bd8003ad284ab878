#pragma once

#include <algorithm>
#include <chrono>
#include <string>

namespace comm {

using namespace std::chrono_literals;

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

}  // namespace comm
