#include "adapters/nccl/task_runner.hpp"

namespace comm::nccl {
namespace {

std::exception_ptr failure_of(const std::function<void()>& task) noexcept {
    try {
        task();
        return nullptr;
    } catch (...) {
        return std::current_exception();
    }
}

}  // namespace

TaskRunner::~TaskRunner() {
    if (thread_.joinable()) thread_.join();
}

void TaskRunner::run(const std::function<void()>& task) {
    std::unique_lock lock(mutex_);
    ++on_callers_threads_;
    ended_.wait(lock, [this] { return !in_progress_; });
    lock.unlock();
    const std::exception_ptr failure = failure_of(task);
    lock.lock();
    --on_callers_threads_;
    ended_.notify_all();
    if (failure) std::rethrow_exception(failure);
}

void TaskRunner::start(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    if (!in_progress_) {
        if (thread_.joinable()) thread_.join();
        thread_ = std::thread([this] { work(); });
        in_progress_ = true;
    }
    started_.push_back(std::move(task));
}

void TaskRunner::work() {
    std::unique_lock lock(mutex_);
    while (!started_.empty()) {
        const std::function<void()> task = std::move(started_.front());
        started_.pop_front();
        lock.unlock();
        const std::exception_ptr failure = failure_of(task);
        lock.lock();
        failure_ = failure;
    }
    in_progress_ = false;
    ended_.notify_all();
}

void TaskRunner::check() {
    const std::scoped_lock lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
}

void TaskRunner::wait() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [this] { return idle(); });
}

bool TaskRunner::wait_for(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return ended_.wait_for(lock, time, [this] { return idle(); });
}

}  // namespace comm::nccl
