#pragma once

#include <functional>
#include <list>
#include <memory>

namespace comm {

// Runs a communicator's completion callbacks on threads that start on first need. Callbacks start in order, and only
// while every unfinished one is blocked in a wait: a slow one is not overtaken, and one may wait for a later one.
// They cannot stall the progress of other calls, and may make calls of their own, even blocking ones or comm_destroy.
class CallbackQueue {
    struct Queue;
    struct Worker;

public:
    using Callbacks = std::list<std::function<void()>>;

    // Marks a wait of the library. If this thread is running a callback, of any queue, the next may start meanwhile.
    // A call must have its place in the order by then, and one that does not block must not use this. Guards may nest.
    class Waiting {
    public:
        Waiting() noexcept;
        Waiting(const Waiting&) = delete;
        Waiting& operator=(const Waiting&) = delete;
        ~Waiting();

    private:
        Worker* worker_;
    };

    CallbackQueue();
    CallbackQueue(const CallbackQueue&) = delete;
    CallbackQueue& operator=(const CallbackQueue&) = delete;
    // Waits for the callbacks and their threads, unless one of them is the caller.
    ~CallbackQueue();

    // If there is no thread and none can start, it runs the callbacks here, which is better than never.
    void post(Callbacks callbacks) noexcept;
    // Throws a Shortage inside such a callback, since its thread is the driver that any wait depends on.
    static void check_may_wait();
    // Whether callbacks are unfinished. One that asks counts only earlier ones, so two never wait for each other.
    [[nodiscard]] bool busy() const;

private:
    std::shared_ptr<Queue> queue_;  // shared with the threads, which outlive this if a callback destroys it
};

}  // namespace comm
