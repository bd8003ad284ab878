#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace comm::nccl {

// Runs what makes, splits, shrinks or finalizes one communicator, and knows whether any of that is under way.
class TaskRunner {
public:
    TaskRunner() = default;
    TaskRunner(const TaskRunner&) = delete;
    TaskRunner& operator=(const TaskRunner&) = delete;
    ~TaskRunner();

    // Both come after the tasks that were started before. The first is on this thread, the second in the background.
    void run(const std::function<void()>& task);
    void start(std::function<void()> task);

    // Whether a task that was started has yet to end.
    [[nodiscard]] bool in_progress() const { return in_progress_; }
    // Throws what the last of those threw.
    void check();

    // Until no task of either kind is left. The second says whether that is so.
    void wait();
    bool wait_for(std::chrono::milliseconds time);

private:
    [[nodiscard]] bool idle() const { return !in_progress_ && on_callers_threads_ == 0; }
    void work();

    std::mutex mutex_;
    std::condition_variable ended_;
    int on_callers_threads_ = 0;
    std::deque<std::function<void()>> started_;
    std::atomic<bool> in_progress_{false};
    std::exception_ptr failure_;
    std::thread thread_;
};

}  // namespace comm::nccl
