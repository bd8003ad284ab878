#include "lib/call/request.hpp"

#include <algorithm>

#include "lib/base/per_process.hpp"
#include "lib/call/blocked_time.hpp"

namespace comm {
namespace {

// A thread that waits in slices is between two of them for no longer than this.
constexpr Duration between_waits = 500ms;

// Every callback holds a copy until it has returned.
struct CallbackCount {
    std::shared_ptr<void> token = std::make_shared<char>();
};

}  // namespace

std::span<Task* const> Request::arm(std::span<const std::shared_ptr<const Call>> calls) {
    const auto is_own = [](const std::shared_ptr<const Call>& call) { return is_reducing_for(call->host); };
    if (is_reducing() && std::ranges::any_of(calls, is_own)) {
        cancel(call_from_reduction());
        throw call_from_reduction();
    }
    std::unique_lock lock(mutex_);
    tasks_.reserve(calls.size());
    task_pointers_.reserve(calls.size());
    for (const std::shared_ptr<const Call>& call : calls) {
        task_pointers_.push_back(&tasks_.emplace_back(call));
        tasks_.back().request = shared_from_this();
    }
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
    awaited_until_ = Time::min();
    reported_.reset();
    remaining_ = 1;
}

void Request::finish_one(const Error* error, const SharedFlag& reported, CallbackQueue& callback_queue) {
    std::unique_lock lock(mutex_);
    if (error != nullptr && !error_) {
        error_ = *error;
        reported_ = reported;
    }
    if (--remaining_ > 0) return;
    callback_queue.post(announce(lock));
}

// Wakes those who wait, and returns the callbacks that are now due.
CallbackQueue::Callbacks Request::announce(std::unique_lock<std::mutex>& lock) {
    CallbackQueue::Callbacks callbacks = std::move(callbacks_);
    lock.unlock();
    finished_.notify_all();
    return callbacks;
}

bool Request::poll() const {
    if (done()) return true;
    per_process<BlockedTime>().note_poll();
    return false;
}

bool Request::wait_until(Time deadline) {
    if (done()) return true;
    CallbackQueue::check_may_wait();
    const CallbackQueue::Waiting waiting;
    auto& blocked = per_process<BlockedTime>();
    blocked.begin_wait();
    const OnExit unblock([&] { blocked.end_wait(); });
    std::unique_lock lock(mutex_);
    const auto is_held_up = [](const Task& task) { return is_reducing_for(task.host) && !task.done; };
    if (is_reducing() && std::ranges::any_of(tasks_, is_held_up)) throw call_from_reduction();
    awaited_until_ = std::max(awaited_until_.load(), deadline);
    return comm::wait_until(finished_, lock, deadline, [this] { return done(); });
}

Attention Request::attention(Time now) const {
    const Time until = awaited_until_;
    if (until > now + forever / 2) return Attention::blocked;
    return until > now - between_waits ? Attention::limited : Attention::none;
}

bool Request::any_callbacks() { return per_process<CallbackCount>().token.use_count() > 1; }

void Request::check() const {
    if (!error_) return;
    if (reported_) *reported_ = true;
    throw Error(*error_);
}

void Request::on_done(std::function<void()> callback) {
    std::unique_lock lock(mutex_);
    if (!done()) {
        callbacks_.emplace_back(
            [callback = std::move(callback), token = per_process<CallbackCount>().token] { callback(); });
        return;
    }
    lock.unlock();
    callback();
}

}  // namespace comm
