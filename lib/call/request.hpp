#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/call/call.hpp"
#include "lib/call/callback_queue.hpp"

namespace comm {

// How a thread waits for a call.
enum class Attention : uint8_t {
    none,
    limited,  // it, or a stream, may go on without the call
    blocked,  // until the call is done
};

using SharedFlag = std::shared_ptr<std::atomic<bool>>;

// The calls of one group, over any communicators. It is done when all are, and fails with the first that fails.
class Request : public std::enable_shared_from_this<Request> {
public:
    // Returns a task for each call, which keeps the request alive until it finishes. If it runs out of memory, nothing
    // has changed. It refuses calls from a reduction's function on its own communicator, and is then cancelled.
    std::span<Task* const> arm(std::span<const std::shared_ptr<const Call>> calls);
    // In place of `arm`, if its calls will never begin.
    void cancel(const Error& error);
    // For its only owner, once it is done: it may be armed again, and keeps the memory of its tasks.
    void renew();

    // For the engine that ran a call. If that is the first to fail, `reported` is set once a caller gets its error.
    void finish_one(const Error* error, const SharedFlag& reported, CallbackQueue& callback_queue);

    [[nodiscard]] bool done() const { return remaining_.load(std::memory_order_acquire) == 0; }
    // The same, for a caller that may be waiting in a loop.
    [[nodiscard]] bool poll() const;
    bool wait_until(Time deadline);
    // Throws its failure, if any. It has no deadline of its own, since the threads that drive its tasks keep theirs.
    void wait() {
        wait_until(Clock::now() + forever);
        check();
    }
    [[nodiscard]] Attention attention(Time now) const;
    // The latest deadline that any wait for it has had.
    [[nodiscard]] Time awaited_until() const { return awaited_until_; }
    // Once done: throws its failure, if any.
    void check() const;
    // Runs `callback` here if the request is done already.
    void on_done(std::function<void()> callback);
    // Whether any request of this process has a callback that has yet to return.
    [[nodiscard]] static bool any_callbacks();

private:
    CallbackQueue::Callbacks announce(std::unique_lock<std::mutex>& lock);

    std::vector<Task> tasks_;
    std::vector<Task*> task_pointers_;
    std::atomic<size_t> remaining_{1};  // never done before it is armed
    std::atomic<Time> awaited_until_{Time::min()};
    std::mutex mutex_;
    std::condition_variable finished_;
    std::optional<Error> error_;
    SharedFlag reported_;
    CallbackQueue::Callbacks callbacks_;
};

}  // namespace comm
