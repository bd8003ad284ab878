#include "adapters/torch/work.hpp"

#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"

namespace comm_torch {
namespace {

c10d::WorkResult result_of(comm_status_t status) {
    if (status == COMM_OK) return c10d::WorkResult::SUCCESS;
    return status == COMM_ERR_TIMEOUT ? c10d::WorkResult::TIMEOUT : c10d::WorkResult::COMM_ERROR;
}

}  // namespace

bool Flight::wait_for(std::chrono::duration<double> longest) const {
    int done = 0;
    return comm_wait_for(request_, longest.count(), &done) != COMM_OK || done != 0;
}

c10::intrusive_ptr<c10::ivalue::Future> Flight::result() {
    const std::scoped_lock lock(mutex_);
    if (result_) return result_;
    result_ = c10::make_intrusive<c10::ivalue::Future>(c10::IntType::get());
    if (known_) result_->markCompleted(static_cast<int64_t>(*known_));  // which has no callback yet
    return result_;
}

void Flight::set_result(comm_status_t status) {
    std::unique_lock lock(mutex_);
    const bool first = !known_;
    if (first) known_ = result_of(status);
    const auto future = result_;
    lock.unlock();
    if (!future) return;
    if (first) future->markCompleted(static_cast<int64_t>(result_of(status)));
    while (!future->completed()) std::this_thread::yield();  // which it is before its callbacks run
}

Work::Work(int rank, const Label& label, std::shared_ptr<Flight> flight, std::shared_ptr<Lifetime> lifetime)
    : c10d::Work(rank, label.type, label.title, label.inputs),
      title_(label.title),
      source_(label.source),
      received_(label.received),
      flight_(std::move(flight)),
      lifetime_(std::move(lifetime)) {}

int Work::sourceRank() const {
    if (!received_) return source_ < 0 ? c10d::Work::sourceRank() : source_;
    require(flight_->wait_for({}), "a receive from any source has no source until it is done");
    identity().check(comm_wait(flight_->request()));
    return received_->source;
}

void Work::on_done(std::function<void(Flight&, comm_status_t)> callback) {
    struct Pending {
        std::function<void(Flight&, comm_status_t)> callback;
        const char* title;
        std::shared_ptr<Flight> flight;
        std::shared_ptr<Lifetime> lifetime;
    };
    const comm_callback_t run = [](void* context, comm_status_t status) {
        std::unique_ptr<Pending> due(static_cast<Pending*>(context));
        const std::shared_ptr<Lifetime> lifetime = due->lifetime;
        try {
            due->callback(*due->flight, status);
        } catch (const std::exception& thrown) {
            TORCH_WARN("a callback of ", due->title, " failed: ", thrown.what());
        }
        due.reset();  // while it is still counted, since dropping a tensor may need the GIL
        --lifetime->callbacks;
    };
    ++lifetime_->callbacks;
    check(comm_request_on_done(flight_->request(), run, new Pending{std::move(callback), title_, flight_, lifetime_}));
}

void Work::await(std::chrono::milliseconds timeout, const std::function<bool(std::chrono::milliseconds)>& done_within) {
    try {
        if (wait_interruptibly(timeout, done_within)) return;
        throw identity().error(title_, " is still in flight, and the timeout of wait, ", timeout.count(),
                               " ms, has passed");
    } catch (...) {
        flight_->give_up();
        throw;
    }
}

}  // namespace comm_torch
