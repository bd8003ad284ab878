#include "adapters/torch/host_work.hpp"

#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"

namespace comm_torch {

HostWork::HostWork(int rank, const Label& label, Operation operation, std::shared_ptr<Flight> flight,
                   std::shared_ptr<Lifetime> lifetime)
    : Work(rank, label, std::move(flight), std::move(lifetime)), operation_(std::move(operation)) {}

c10::intrusive_ptr<HostWork> HostWork::follow(int rank, const Label& label, Operation operation,
                                              std::shared_ptr<Flight> flight, std::shared_ptr<Lifetime> lifetime) {
    auto work =
        c10::make_intrusive<HostWork>(rank, label, std::move(operation), std::move(flight), std::move(lifetime));
    if (work->isCompleted()) {
        work->deliver();
    } else {
        work->on_done([work](Flight&, comm_status_t) { work->deliver(); });
    }
    return work;
}

// The request is done.
void HostWork::settle() {
    if (claimed_.exchange(true)) return;
    try {
        status_ = comm_wait(flight().request());
        identity().check(status_);
        operation_.finish();
        finish();
    } catch (const std::exception&) {
        if (status_ == COMM_OK) status_ = COMM_ERR_SYSTEM;
        finish(std::current_exception());
    }
}

// The request is done. Runs the future's callbacks.
void HostWork::deliver() {
    settle();
    // Another thread may still be settling it. A wait on `cv_` would let the next callback overtake this one.
    poll_interruptibly(kNoTimeout, [this] { return Work::isCompleted(); });
    std::unique_lock lock(mutex_);
    const auto future = future_;
    lock.unlock();
    operation_.release();
    if (future && !future->completed()) complete(*future);
    flight().set_result(status_);
}

void HostWork::complete(c10::ivalue::Future& future) {
    if (exception_) return future.setError(exception_);
    future.markCompleted(operation_.results());
}

c10::intrusive_ptr<c10::ivalue::Future> HostWork::getFuture() {
    const std::scoped_lock lock(mutex_);
    if (future_) return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    if (completed_) {
        complete(*future_);  // which has no callback yet
    } else {
        // As the first callback, it ends `wait` before the caller's own run. Only `deliver` can set it off.
        future_->addCallback([this](c10::ivalue::Future&) {
            const std::scoped_lock waking(mutex_);
            cv_.notify_all();
        });
    }
    return future_;
}

// Says whether the future is complete, or there is none.
bool HostWork::wait_for_future(std::chrono::milliseconds longest) {
    std::unique_lock lock(mutex_);
    const auto done = [this] { return !future_ || future_->completed(); };
    return done() || (longest.count() > 0 && cv_.wait_for(lock, longest, done));
}

bool HostWork::isCompleted() {
    if (flight().wait_for({})) settle();
    if (!Work::isCompleted() || !wait_for_future({})) return false;
    flight().set_result(status_);
    return true;
}

bool HostWork::wait(std::chrono::milliseconds timeout) {
    const WithoutGil others_run;
    await(timeout, [this](auto slice) {
        if (!flight().wait_for(slice)) return false;
        settle();
        return wait_for_future(slice);  // which takes its turn behind the callbacks of earlier works
    });
    std::unique_lock lock(mutex_);
    cv_.wait(lock, [this] { return completed_; });  // another thread may still be settling it
    lock.unlock();
    flight().set_result(status_);
    return Work::wait();
}

}  // namespace comm_torch
