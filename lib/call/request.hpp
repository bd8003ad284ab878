#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/call/call.hpp"
#include "lib/call/callback_queue.hpp"

namespace comm {

// The calls of one group, over any communicators. It is done when all are, and fails with the first that fails.
class Request : public std::enable_shared_from_this<Request> {
public:
    // Only before any task is submitted. The task keeps the request alive from `arm` until it finishes.
    Task& add(Call call) { return tasks_.emplace_back(std::make_unique<const Call>(std::move(call))); }
    void arm();

    // For the engine that ran a call.
    void finish_one(const Error* error, CallbackQueue& callback_queue);

    [[nodiscard]] bool done() const { return remaining_.load(std::memory_order_acquire) == 0; }
    bool wait_until(Time deadline);
    // Throws its failure, if any. It has no deadline of its own, since the threads that drive its tasks keep theirs.
    void wait() {
        wait_until(Clock::now() + forever);
        check();
    }
    // Once done: throws its failure, if any.
    void check() const;
    // Runs `callback` here if the request is done already.
    void on_done(std::function<void()> callback);

private:
    std::vector<std::function<void()>> announce(std::unique_lock<std::mutex>& lock);

    std::list<Task> tasks_;
    std::atomic<size_t> remaining_{1};  // never done before it is armed
    std::mutex mutex_;
    std::condition_variable finished_;
    std::optional<Error> error_;
    std::vector<std::function<void()>> callbacks_;
};

}  // namespace comm
