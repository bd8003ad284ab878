#pragma once

#include <mutex>

#include "lib/base/clock.hpp"

namespace comm {

// For how long at least one thread has been blocked in a wait for a request, or has done nothing but poll. A process
// has one.
class BlockedTime {
public:
    void begin_wait() { count(1); }
    void end_wait() { count(-1); }
    // For a request that is not done.
    void note_poll() {
        const std::scoped_lock lock(mutex_);
        if (threads_ > 0) return;
        const Stopwatch::time_point now = Stopwatch::now();
        if (now - since_ <= longest_between_polls) total_ += now - since_;
        since_ = now;
    }

    [[nodiscard]] Duration until(Stopwatch::time_point now) {
        const std::scoped_lock lock(mutex_);
        return threads_ > 0 && now > since_ ? total_ + (now - since_) : total_;
    }

private:
    // A thread that stays away for longer may be working.
    static constexpr Duration longest_between_polls = 50us;

    void count(int threads) {
        const std::scoped_lock lock(mutex_);
        const Stopwatch::time_point now = Stopwatch::now();
        if (threads_ > 0) total_ += now - since_;
        since_ = now;
        threads_ += threads;
    }

    std::mutex mutex_;
    int threads_ = 0;
    Stopwatch::time_point since_;
    Duration total_{};
};

}  // namespace comm
