#pragma once

#include <mutex>

#include "lib/base/clock.hpp"

namespace comm {

// For how long at least one thread has been blocked in a wait for a request. A process has one.
class BlockedTime {
public:
    void begin_wait() { count(1); }
    void end_wait() { count(-1); }

    [[nodiscard]] Duration until(Stopwatch::time_point now) {
        const std::scoped_lock lock(mutex_);
        return threads_ > 0 && now > since_ ? total_ + (now - since_) : total_;
    }

private:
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
