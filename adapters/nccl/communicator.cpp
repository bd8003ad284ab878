#include "adapters/nccl/communicator.hpp"

#include <pthread.h>

#include <algorithm>
#include <climits>
#include <utility>

namespace comm::nccl {
namespace {

constexpr int first_created_operation = 5;  // ncclNumOps

unsigned forks = 0;  // NOLINT(*-non-const-global-variables): that led to this process

[[gnu::constructor]] void count_forks() {
    pthread_atfork(nullptr, nullptr, [] { ++forks; });
}

Failure no_such_operation(int op) {
    return {Result::invalid_argument, "op is " + std::to_string(op) + ", which is not a live one of this comm's"};
}

Failure not_open() {
    return {Result::invalid_usage, "comm has been finalized, or its init has failed or awaits ncclGroupEnd"};
}

}  // namespace

Cancellation make_cancellation() {
    comm_cancellation_t made = nullptr;
    check(comm_cancellation_create(&made));
    return {made, comm_cancellation_free};
}

Communicator::Communicator(int rank, int size, int device, bool blocking)
    : rank_(rank),
      size_(size),
      device_(device),
      blocking_(blocking),
      generation_(forks),
      cancellation_(make_cancellation()) {}

Communicator::~Communicator() {
    interrupt();
    close();
    for (const auto& [handle, buffer] : registrations_) {
        if (*buffer != nullptr) comm_mem_deregister(*buffer);
    }
}

bool Communicator::inherited() const { return generation_ != forks; }

std::unique_lock<std::mutex> Communicator::lock() {
    if (inherited()) throw Failure(Result::invalid_argument, "comm belongs to the process that forked this one");
    return std::unique_lock(mutex_);
}

void Communicator::init(const comm_unique_id_t& id, const Options& options) {
    const Settings settings(device_, options.name_or_null());
    comm_t comm = nullptr;
    Settings::check(comm_init_rank_cancellable(&comm, size_, &id, rank_, settings.config(), cancellation_.get()));
    open({comm, comm_destroy});
}

void Communicator::open(Owned comm) {
    const auto release = std::make_shared<std::promise<comm_t>>();
    const auto held = lock();
    unheld_ = release->get_future();
    comm_ = Hold(comm.release(), [release](comm_t unheld) { release->set_value(unheld); });
}

Hold Communicator::hold_if_open() {
    const auto held = lock();
    return comm_;
}

Hold Communicator::hold() {
    if (Hold held = hold_if_open()) return held;
    throw not_open();
}

Hold Communicator::hold_for_call() {
    const auto held = lock();
    if (tasks_.in_progress()) {
        throw Failure(Result::invalid_argument,
                      "comm is still in progress: call ncclCommGetAsyncError until it gives ncclSuccess");
    }
    if (stopped_) throw Failure(Result::invalid_usage, "comm has been revoked, or shrunk with NCCL_SHRINK_ABORT");
    if (suspended_) throw Failure(Result::invalid_usage, "comm is suspended: call ncclCommResume first");
    if (!comm_) throw not_open();
    shrunk_ = false;
    return comm_;
}

Result Communicator::state() {
    if (tasks().in_progress()) return Result::in_progress;
    tasks_.check();
    const auto held = lock();
    if (comm_ && !stopped_ && !shrunk_) check(comm_async_error(comm_.get()));
    return Result::success;
}

TaskRunner& Communicator::tasks() {
    static_cast<void>(lock());  // which a forked child is refused
    return tasks_;
}

std::optional<comm_unique_id_t> Communicator::exchange_grow_id(const std::optional<comm_unique_id_t>& id) {
    const auto held = lock();
    return std::exchange(grow_id_, id);
}

void Communicator::stop() {
    {
        const auto held = lock();
        stopped_ = true;
    }
    interrupt();
}

// Again and again, since a task may not yet have reached the wait that this ends.
void Communicator::interrupt() noexcept {
    using namespace std::chrono_literals;
    comm_cancel(cancellation_.get());
    bool idle = false;
    for (auto patience = 0ms; !idle; patience = 20ms) {
        idle = tasks_.wait_for(patience);
        std::unique_lock held(mutex_);
        const Hold comm = comm_;
        held.unlock();
        if (comm) comm_revoke(comm.get());
    }
}

bool Communicator::stopped() {
    const auto held = lock();
    return stopped_;
}

void Communicator::revoke() {
    if (const auto held = lock(); ending_ == Ending::none) {
        ending_ = Ending::revoked;
    } else {
        throw Failure(Result::invalid_argument, "comm has been revoked or finalized already");
    }
    stop();
}

void Communicator::begin_finalize() {
    const auto held = lock();
    if (ending_ == Ending::revoked)
        throw Failure(Result::invalid_argument, "comm has been revoked: destroy it without ncclCommFinalize");
    ending_ = Ending::finalized;
}

void Communicator::note_shrunk() {
    const auto held = lock();
    shrunk_ = true;
}

void Communicator::set_suspended(bool suspended) {
    const auto held = lock();
    if (std::exchange(suspended_, suspended) == suspended)
        throw Failure(Result::invalid_usage, suspended ? "comm is suspended already" : "comm is not suspended");
}

bool Communicator::suspended() {
    const auto held = lock();
    return suspended_;
}

void Communicator::flush() {
    if (const Hold held = hold_if_open()) check(comm_flush(held.get()));
}

comm_status_t Communicator::close() {
    std::unique_lock held(mutex_);
    comm_.reset();
    std::future<comm_t> unheld = std::move(unheld_);
    held.unlock();
    return unheld.valid() ? comm_destroy(unheld.get()) : COMM_OK;
}

int Communicator::add_operation(const Weight& weight) {
    const auto held = lock();
    do {
        last_operation_ = std::max(first_created_operation, last_operation_ % INT_MAX + 1);
    } while (!operations_.emplace(last_operation_, weight).second);
    return last_operation_;
}

Weight Communicator::operation(int op) {
    const auto held = lock();
    const auto found = operations_.find(op);
    if (found == operations_.end()) throw no_such_operation(op);
    return found->second;
}

void Communicator::remove_operation(int op) {
    const auto held = lock();
    if (operations_.erase(op) == 0) throw no_such_operation(op);
}

// NCCL registers with each communicator and libcomm once for the process, so it refuses a buffer that it has already.
// Registration only saves copies, so a handle may as well stand for nothing.
void* Communicator::add_registration(void* buffer, size_t bytes) {
    const auto held = lock();
    auto place = std::make_unique<void*>(nullptr);
    void* const handle = static_cast<void*>(place.get());
    const auto entry = registrations_.emplace(handle, std::move(place)).first;
    const comm_status_t status = comm_mem_register(buffer, bytes);
    if (status == COMM_OK) *entry->second = buffer;
    if (status != COMM_OK && status != COMM_ERR_ARGUMENT) {
        registrations_.erase(entry);
        check(status);
    }
    return handle;
}

void Communicator::remove_registration(void* handle) {
    const auto held = lock();
    const auto found = registrations_.find(handle);
    if (found == registrations_.end()) throw Failure(Result::invalid_usage, "the handle is not registered with comm");
    void* const buffer = *found->second;
    registrations_.erase(found);
    if (buffer != nullptr) check(comm_mem_deregister(buffer));
}

}  // namespace comm::nccl
