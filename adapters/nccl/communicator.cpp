#include "adapters/nccl/communicator.hpp"

#include <algorithm>
#include <utility>

namespace comm::nccl {
namespace {

constexpr int first_created_operation = 5;  // ncclNumOps

Failure no_such_operation(int op) {
    return {Result::invalid_argument, "op is " + std::to_string(op) + ", which is not a live one of this comm's"};
}

}  // namespace

Communicator::~Communicator() {
    close();
    for (void* const buffer : registrations_) {
        if (buffer != nullptr) comm_mem_deregister(buffer);
    }
}

void Communicator::open(comm_t comm) {
    const auto release = std::make_shared<std::promise<comm_t>>();
    const std::scoped_lock lock(mutex_);
    unheld_ = release->get_future();
    comm_ = Hold(comm, [release](comm_t unheld) { release->set_value(unheld); });
}

Hold Communicator::hold_if_open() {
    const std::scoped_lock lock(mutex_);
    return comm_;
}

Hold Communicator::hold() {
    if (Hold held = hold_if_open()) return held;
    throw Failure(Result::invalid_usage, "comm has been finalized, or its init has failed or awaits ncclGroupEnd");
}

void Communicator::check_health() {
    if (const Hold held = hold_if_open()) check(comm_async_error(held.get()));
}

void Communicator::abort() {
    if (const Hold held = hold_if_open()) comm_abort(held.get());
}

comm_status_t Communicator::close() {
    std::unique_lock lock(mutex_);
    comm_.reset();
    std::future<comm_t> unheld = std::move(unheld_);
    lock.unlock();
    return unheld.valid() ? comm_destroy(unheld.get()) : COMM_OK;
}

int Communicator::add_operation(const Weight& weight) {
    const std::scoped_lock lock(mutex_);
    int op = first_created_operation;
    while (!operations_.emplace(op, weight).second) ++op;
    return op;
}

Weight Communicator::operation(int op) {
    const std::scoped_lock lock(mutex_);
    const auto found = operations_.find(op);
    if (found == operations_.end()) throw no_such_operation(op);
    return found->second;
}

void Communicator::remove_operation(int op) {
    const std::scoped_lock lock(mutex_);
    if (operations_.erase(op) == 0) throw no_such_operation(op);
}

// NCCL registers with each communicator and libcomm once for the process, so it refuses a buffer that it has already.
// Registration only saves copies, so a handle may as well stand for nothing.
void* Communicator::add_registration(void* buffer, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const comm_status_t status = comm_mem_register(buffer, bytes);
    if (status != COMM_ERR_ARGUMENT) check(status);
    return static_cast<void*>(&registrations_.emplace_back(status == COMM_OK ? buffer : nullptr));
}

void Communicator::remove_registration(void* handle) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(registrations_, handle, [](void*& one) { return static_cast<void*>(&one); });
    if (found == registrations_.end()) throw Failure(Result::invalid_usage, "the handle is not registered with comm");
    void* const buffer = *found;
    registrations_.erase(found);
    if (buffer != nullptr) check(comm_mem_deregister(buffer));
}

}  // namespace comm::nccl
