#include "lib/call/callback_queue.hpp"

#include <utility>

#include "lib/base/system.hpp"

namespace comm {

CallbackQueue::~CallbackQueue() {
    if (!thread_.joinable()) return;
    {
        const std::scoped_lock lock(queue_->mutex);
        queue_->closed = true;
    }
    queue_->changed.notify_one();
    if (thread_.get_id() == std::this_thread::get_id()) {
        thread_.detach();
    } else {
        thread_.join();
    }
}

void CallbackQueue::post(std::function<void()> callback) {
    {
        const std::scoped_lock lock(queue_->mutex);
        if (!thread_.joinable()) thread_ = start_thread("comm-callbacks", [queue = queue_] { run(*queue); });
        queue_->callbacks.push_back(std::move(callback));
    }
    queue_->changed.notify_one();
}

bool CallbackQueue::busy() const {
    const std::scoped_lock lock(queue_->mutex);
    return !queue_->callbacks.empty() && thread_.get_id() != std::this_thread::get_id();
}

void CallbackQueue::run(Queue& queue) {
    std::unique_lock lock(queue.mutex);
    while (true) {
        queue.changed.wait(lock, [&] { return queue.closed || !queue.callbacks.empty(); });
        if (queue.callbacks.empty()) return;
        std::function<void()> callback = std::move(queue.callbacks.front());
        lock.unlock();
        std::exchange(callback, nullptr)();
        lock.lock();
        queue.callbacks.pop_front();
    }
}

}  // namespace comm
