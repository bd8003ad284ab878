#include "adapters/torch/callbacks.hpp"

#include <pthread.h>

#include <thread>
#include <utility>

namespace comm_torch {
namespace {

constexpr std::chrono::milliseconds longest_turn(10);
constexpr std::chrono::seconds longest_idle(5);

}  // namespace

void Callbacks::expect() {
    const std::scoped_lock lock(mutex_);
    ++unfinished_;
}

void Callbacks::post(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    staff();
}

bool Callbacks::wait_for(std::chrono::milliseconds longest) {
    std::unique_lock lock(mutex_);
    return finished_.wait_for(lock, longest, [this] { return unfinished_ == 0; });
}

// Sees that a free thread watches the queue. Threads own this object, so nobody joins them, not even a forked child.
void Callbacks::staff() {
    if (tasks_.empty()) return;
    if (running_ < threads_) return posted_.notify_one();
    try {
        std::thread([self = shared_from_this()] { self->run(); }).detach();
        ++threads_;
    } catch (const std::system_error&) {
        // Out of threads: the task waits for one of ours, or for the next post.
    }
}

void Callbacks::run() {
    pthread_setname_np(pthread_self(), "comm-futures");
    std::unique_lock lock(mutex_);
    while (posted_.wait_for(lock, longest_idle, [this] { return !tasks_.empty(); })) {
        if (running_ > 0 && Clock::now() < next_turn_) {
            posted_.wait_until(lock, Clock::time_point(next_turn_));
            continue;
        }
        std::function<void()> task = std::move(tasks_.front());
        tasks_.pop_front();
        ++running_;
        next_turn_ = Clock::now() + longest_turn;
        staff();
        lock.unlock();
        std::exchange(task, nullptr)();
        lock.lock();
        --running_;
        if (--unfinished_ == 0) finished_.notify_all();
    }
    --threads_;
}

}  // namespace comm_torch
