#include "lib/call/request.hpp"

namespace comm {

std::span<Task* const> Request::arm(std::span<const std::shared_ptr<const Call>> calls) {
    tasks_.reserve(calls.size());
    task_pointers_.reserve(calls.size());
    for (const std::shared_ptr<const Call>& call : calls) {
        task_pointers_.push_back(&tasks_.emplace_back(call));
        tasks_.back().request = shared_from_this();
    }
    std::unique_lock lock(mutex_);
    remaining_ = tasks_.size();
    if (tasks_.empty()) {
        for (const std::function<void()>& callback : announce(lock)) callback();
    }
    return task_pointers_;
}

void Request::cancel(const Error& error) {
    error_ = error;
    arm({});
}

void Request::renew() {
    tasks_.clear();
    task_pointers_.clear();
    error_.reset();
    remaining_ = 1;
}

void Request::finish_one(const Error* error, CallbackQueue& callback_queue) {
    std::unique_lock lock(mutex_);
    if (error != nullptr && !error_) error_ = *error;
    if (--remaining_ > 0) return;
    for (const std::function<void()>& callback : announce(lock)) {
        try {
            callback_queue.post(callback);
        } catch (const std::exception&) {
            callback();  // better on this thread than never
        }
    }
}

// Wakes those who wait, and returns the callbacks that are now due.
std::vector<std::function<void()>> Request::announce(std::unique_lock<std::mutex>& lock) {
    std::vector<std::function<void()>> callbacks = std::move(callbacks_);
    lock.unlock();
    finished_.notify_all();
    return callbacks;
}

bool Request::wait_until(Time deadline) {
    if (done()) return true;
    const CallbackQueue::Waiting waiting;
    std::unique_lock lock(mutex_);
    return comm::wait_until(finished_, lock, deadline, [this] { return done(); });
}

void Request::check() const {
    if (error_) throw Error(*error_);
}

void Request::on_done(std::function<void()> callback) {
    std::unique_lock lock(mutex_);
    if (!done()) return callbacks_.push_back(std::move(callback));
    lock.unlock();
    callback();
}

}  // namespace comm
