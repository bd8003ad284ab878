#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace comm_torch {

// The threads that complete futures, and so run users' callbacks. Tasks run one at a time and in order, so that ranks
// agree on the order of the collectives that they start. But one that takes long is overtaken, since it may be waiting
// for a later future, as DDP's PowerSGD hook does.
class Callbacks : public std::enable_shared_from_this<Callbacks> {
public:
    // Counts a task that `post` will bring.
    void expect();
    void post(std::function<void()> task);
    // Says whether every expected task has run.
    bool wait_for(std::chrono::milliseconds longest);

private:
    using Clock = std::chrono::steady_clock;

    void staff();
    void run();

    std::mutex mutex_;
    std::condition_variable posted_;
    std::condition_variable finished_;
    std::deque<std::function<void()>> tasks_;
    size_t unfinished_ = 0;
    int threads_ = 0;
    int running_ = 0;
    Clock::time_point next_turn_;
};

}  // namespace comm_torch
