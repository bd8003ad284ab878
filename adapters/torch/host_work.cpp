#include "adapters/torch/host_work.hpp"

#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"

namespace comm_torch {

bool Flight::wait_for(std::chrono::duration<double> longest) const {
    int done = 0;
    return comm_wait_for(request_, longest.count(), &done) != COMM_OK || done != 0;
}

HostWork::HostWork(int rank, const Label& label, Operation operation, std::shared_ptr<Flight> flight,
                   std::shared_ptr<Lifetime> lifetime)
    : Work(rank, label.type, label.title, label.inputs),
      title_(label.title),
      source_(label.source),
      operation_(std::move(operation)),
      flight_(std::move(flight)),
      lifetime_(std::move(lifetime)) {}

c10::intrusive_ptr<HostWork> HostWork::follow(int rank, const Label& label, Operation operation,
                                              std::shared_ptr<Flight> flight, std::shared_ptr<Lifetime> lifetime) {
    auto work =
        c10::make_intrusive<HostWork>(rank, label, std::move(operation), std::move(flight), std::move(lifetime));
    if (work->isCompleted()) {
        work->deliver();
        return work;
    }
    const comm_callback_t on_done = [](void* context, comm_status_t) {
        auto done = c10::intrusive_ptr<HostWork>::reclaim(static_cast<HostWork*>(context));
        const std::shared_ptr<Lifetime> shared = done->lifetime_;
        done->deliver();
        done.reset();  // while it is still counted, since dropping a tensor may need the GIL
        --shared->callbacks;
    };
    ++work->lifetime_->callbacks;
    check(comm_request_on_done(work->flight_->request(), on_done, c10::intrusive_ptr(work).release()));
    return work;
}

// The request is done.
void HostWork::settle() {
    if (claimed_.exchange(true)) return;
    try {
        lifetime_->identity.check(comm_wait(flight_->request()));
        operation_.finish();
        finish();
    } catch (const std::exception&) {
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
    if (flight_->wait_for({})) settle();
    return Work::isCompleted() && wait_for_future({});
}

bool HostWork::wait(std::chrono::milliseconds timeout) {
    const WithoutGil others_run;
    try {
        const bool done = wait_interruptibly(timeout, [this](auto slice) {
            if (!flight_->wait_for(slice)) return false;
            settle();
            return wait_for_future(slice);  // which takes its turn behind the callbacks of earlier works
        });
        if (!done) throw lifetime_->identity.error(still_in_flight(title_, timeout));
    } catch (...) {
        flight_->give_up();
        throw;
    }
    return Work::wait();
}

}  // namespace comm_torch
