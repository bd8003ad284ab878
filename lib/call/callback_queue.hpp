#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace comm {

// Runs a communicator's completion callbacks, in order, on a thread that starts on first need. They cannot stall the
// progress of other calls, and may make calls of their own, even blocking ones or comm_destroy.
class CallbackQueue {
public:
    CallbackQueue() = default;
    CallbackQueue(const CallbackQueue&) = delete;
    CallbackQueue& operator=(const CallbackQueue&) = delete;
    ~CallbackQueue();

    void post(std::function<void()> callback);
    // Whether callbacks wait or run, other than on the asking thread.
    [[nodiscard]] bool busy() const;

private:
    // Shared with the thread, which outlives the courier if a callback destroys it.
    struct Queue {
        std::mutex mutex;
        std::condition_variable changed;
        std::deque<std::function<void()>> callbacks;  // the first may be running
        bool closed = false;
    };

    static void run(Queue& queue);

    std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
    std::thread thread_;
};

}  // namespace comm
