#include "adapters/torch/host_work.hpp"

#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"

namespace comm_torch {

bool Flight::wait_for(std::chrono::duration<double> longest) const {
    int done = 0;
    return comm_wait_for(request_, longest.count(), &done) != COMM_OK || done != 0;
}

HostWork::HostWork(int rank, const Label& label, Operation operation, std::shared_ptr<Flight> flight,
                   std::shared_ptr<Callbacks> callbacks)
    : Work(rank, label.type, label.title, label.inputs),
      title_(label.title),
      source_(label.source),
      operation_(std::move(operation)),
      flight_(std::move(flight)),
      callbacks_(std::move(callbacks)) {}

c10::intrusive_ptr<HostWork> HostWork::follow(int rank, const Label& label, Operation operation,
                                              std::shared_ptr<Flight> flight, std::shared_ptr<Callbacks> callbacks) {
    auto work =
        c10::make_intrusive<HostWork>(rank, label, std::move(operation), std::move(flight), std::move(callbacks));
    if (work->isCompleted()) {
        work->deliver();
        return work;
    }
    // Dropping a tensor may need the GIL, so libcomm's thread only passes the reference on.
    const comm_callback_t pass_on = [](void* context, comm_status_t) {
        auto* const done = static_cast<HostWork*>(context);
        done->callbacks_->post([done] { c10::intrusive_ptr<HostWork>::reclaim(done)->deliver(); });
    };
    work->callbacks_->expect();
    check(comm_request_on_done(work->flight_->request(), pass_on, c10::intrusive_ptr(work).release()));
    return work;
}

// The request is done.
void HostWork::settle() {
    if (claimed_.exchange(true)) return;
    try {
        check(comm_wait(flight_->request()));
        operation_.finish();
        finish();
    } catch (const std::exception&) {
        finish(std::current_exception());
    }
}

// The request is done. Runs the future's callbacks.
void HostWork::deliver() {
    settle();
    std::unique_lock lock(mutex_);
    cv_.wait(lock, [this] { return completed_; });
    const auto future = future_;
    lock.unlock();
    operation_.release();
    try {
        if (future && !future->completed()) complete(*future);
    } catch (const std::exception& thrown) {
        TORCH_WARN("a callback of ", title_, " failed: ", thrown.what());
    }
}

void HostWork::complete(c10::ivalue::Future& future) {
    if (exception_) return future.setError(exception_);
    future.markCompleted(operation_.results());
}

c10::intrusive_ptr<c10::ivalue::Future> HostWork::getFuture() {
    const std::scoped_lock lock(mutex_);
    if (future_) return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    if (completed_) complete(*future_);  // which has no callback yet
    return future_;
}

c10::intrusive_ptr<c10::ivalue::Future> HostWork::future_if_any() {
    const std::scoped_lock lock(mutex_);
    return future_;
}

bool HostWork::isCompleted() {
    if (flight_->wait_for({})) settle();
    if (!Work::isCompleted()) return false;
    const auto future = future_if_any();
    return !future || future->completed();
}

bool HostWork::wait(std::chrono::milliseconds timeout) {
    const WithoutGil others_run;
    try {
        const bool done = wait_interruptibly(timeout, [this](auto slice) { return flight_->wait_for(slice); });
        require(done, title_, " is still in flight, and the timeout of wait, ", timeout.count(), " ms, has passed");
    } catch (...) {
        flight_->give_up();
        throw;
    }
    settle();
    // A future is complete before its own callbacks run, and overtakes the slow ones of others.
    if (const auto future = future_if_any()) future->wait();
    return Work::wait();
}

}  // namespace comm_torch
