#include "adapters/torch/group.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "adapters/torch/device_work.hpp"
#include "adapters/torch/errors.hpp"
#include "adapters/torch/host_work.hpp"
#include "adapters/torch/interpreter.hpp"

namespace comm_torch {
namespace {

// How long a caller that will wait anyway runs a call that stands still, before it turns to a wait that Ctrl-C can end.
constexpr double caller_patience = 2e-3;
// Other callers take a call this small as far as it goes at once, which is cheaper than waking a thread.
constexpr size_t small_operation = 64 << 10;
constexpr std::chrono::milliseconds closing_grace(2000);

comm_bootstrap_t bootstrap_over(comm_t comm) {
    const auto allgather = [](void* context, const void* mine, void* all, size_t bytes, double) {
        return comm_allgather(mine, all, bytes, COMM_UINT8, static_cast<comm_t>(context), nullptr);
    };
    return {comm_get_rank(comm), comm_get_size(comm), allgather, comm};
}

c10::Stream current_stream(at::Device device) { return c10::impl::VirtualGuardImpl(device.type()).getStream(device); }

// PyTorch's default stream is null. libcomm orders a call without elements there only under its other name.
void* handle_of(c10::Stream stream) {
    void* const handle = stream.native_handle();
    return handle != nullptr ? handle : reinterpret_cast<void*>(1);  // cudaStreamLegacy
}

Flight::Ending ending_on_host(c10d::OpType type, bool refused) {
    if (type == c10d::OpType::RECV || type == c10d::OpType::RECVANYSOURCE) return Flight::Ending::cancels;
    return refused || type == c10d::OpType::SEND ? Flight::Ending::aborts : Flight::Ending::awaits;
}

// As comm_set_timeout takes it.
double seconds_of(std::chrono::milliseconds timeout) {
    return timeout.count() < 0 ? 0 : std::max(static_cast<double>(timeout.count()), 1.0) / 1e3;
}

}  // namespace

Group::Group(const Identity& identity, int rank, std::chrono::milliseconds timeout, std::vector<int> parent_ranks)
    : rank_(rank),
      parent_ranks_(std::move(parent_ranks)),
      timeout_(timeout),
      lifetime_(std::make_shared<Lifetime>(identity)) {}

Group::~Group() { close_quietly(); }

comm_t Group::init(const comm_bootstrap_t& bootstrap, int device) const {
    const Config config(identity().name(), timeout_, device);
    comm_t comm = nullptr;
    identity().check(comm_init_custom(&comm, &bootstrap, &config));
    return comm;
}

void Group::meet(const comm_bootstrap_t& bootstrap) { adopt(init(bootstrap, COMM_HOST)); }

void Group::adopt(comm_t comm) {
    Handle owned = own(comm, lifetime_);
    std::unique_lock lock(mutex_);
    if (ended_ == nullptr) return host_.swap(owned);
    lock.unlock();
    comm_abort(comm);
    throw error(identity().name(), " has been ", ended_.load());
}

Handle Group::host() {
    const std::scoped_lock lock(mutex_);
    if (host_ != nullptr) return host_;
    require(ended_ != nullptr, identity().name(), " has no ranks until a reconfigure has succeeded");
    throw error(identity().name(), " has been ", ended_.load());
}

std::optional<Group::Device> Group::device() {
    const std::scoped_lock lock(mutex_);
    return device_;
}

std::vector<Handle> Group::communicators() {
    const std::scoped_lock lock(mutex_);
    std::vector<Handle> open;
    if (host_) open.push_back(host_);
    if (device_) open.push_back(device_->comm);
    return open;
}

void Group::connect(at::Device device) {
    const std::scoped_lock queueing(queueing_);
    const Handle parent = host();
    if (const std::optional<Device> known = this->device()) {
        return require(known->stream.device() == device, "a tensor is on ", device, ", but this process group uses ",
                       known->stream.device());
    }
    require(!current_stream(device).is_capturing(), identity().name(),
            " cannot begin to use a GPU while a graph is being captured: give init_process_group a device_id, or make "
            "a call on CUDA tensors first");
    const c10::impl::VirtualGuardImpl runtime(device.type());
    Device made{nullptr, runtime.getStreamFromGlobalPool(device, /*isHighPriority=*/true)};
    // Not a split, which would inherit algorithms and slices that were chosen for host memory.
    try {
        made.comm = own(init(bootstrap_over(parent.get()), static_cast<unsigned char>(device.index())), lifetime_);
    } catch (const c10::Error&) {
        identity().check(comm_async_error(parent.get()));  // which says more, if the ranks could not meet
        throw;
    }
    const std::scoped_lock lock(mutex_);
    device_ = std::move(made);
}

void Group::synchronize_device() {
    const std::optional<Device> used = device();
    if (!used) return;
    const WithoutGil others_run;
    const c10::Stream current = current_stream(used->stream.device());
    require(!current.is_capturing(), "a barrier makes the host wait, so it cannot be captured in a graph");
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Flight> last = last_on_device_;
    lock.unlock();
    poll_interruptibly(kNoTimeout,
                       [&] { return used->stream.query() && current.query() && (!last || last->wait_for({})); });
    identity().check(comm_async_error(used->comm.get()));
}

void Group::apply_timeout(comm_t comm, Manner manner) const {
    identity().check(comm_set_timeout(comm, seconds_of(manner.timeout.count() < 0 ? timeout_.load() : manner.timeout)));
}

// A communicator has one timeout, so a call's own would otherwise stay on for the messages that are in flight.
void Group::apply_timeout_until_done(const Handle& comm, Manner manner, Operation& operation) {
    const uint64_t launch = ++*host_launches_;
    apply_timeout(comm.get(), manner);
    if (manner.timeout.count() < 0) return;
    operation.then([launch, launches = host_launches_, known = std::weak_ptr(comm), usual = seconds_of(timeout_)] {
        if (const Handle open = known.lock(); open && *launches == launch) check(comm_set_timeout(open.get(), usual));
    });
}

c10::intrusive_ptr<c10d::Work> Group::launch(const Label& label, Operation operation, Manner manner) {
    // PyTorch ends a batch after it has aborted the groups within it.
    if (operation.empty()) {
        const auto done = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
        done->markCompleted(operation.results());
        return c10d::Work::create_from_future(done);
    }
    const WithoutGil others_run;
    if (operation.device().is_cpu()) return launch_on_host(label, std::move(operation), manner);
    return launch_on_device(label, operation, manner);
}

// A blocking call goes on the caller's own stream, which saves events and frees its tensors at once. Under capture the
// event that the group's stream waits for draws that stream into the graph, until `wait` joins it again.
c10::intrusive_ptr<c10d::Work> Group::launch_on_device(const Label& label, const Operation& operation, Manner manner) {
    connect(operation.device());
    const std::scoped_lock queueing(queueing_);
    const std::optional<Device> used = device();
    require(used.has_value(), identity().name(), " has been destroyed");
    // A caller that waits only for futures, as DDP does, hears of an earlier call's failure here.
    identity().check(comm_async_error(used->comm.get()));
    apply_timeout(used->comm.get(), manner);
    const c10::Stream callers = current_stream(operation.device());
    const c10::Stream calls = manner.blocking ? callers : used->stream;
    const auto order = [](c10::Stream first, c10::Stream second) {
        if (first == second) return;
        c10::Event reached(first.device_type());
        reached.record(first);
        reached.block(second);
    };
    order(callers, calls);

    check(comm_group_start());
    const bool refused = operation.submit(used->comm.get(), handle_of(calls)) != COMM_OK;
    const std::string refusal = refused ? comm_last_error() : "";
    comm_request_t request = nullptr;
    identity().check(comm_group_end(&request));
    auto flight = std::make_shared<Flight>(request, refused ? Flight::Ending::aborts : Flight::Ending::awaits);
    if (!flight->wait_for({})) {
        watch(flight);
        const std::scoped_lock lock(mutex_);
        last_on_device_ = flight;
    }
    if (refused) {
        order(calls, callers);  // the calls before it need their buffers, and a capture needs its streams joined
        throw identity().error(refusal);
    }
    return c10::make_intrusive<DeviceWork>(rank_, label, operation, std::move(flight), lifetime_, used->comm,
                                           DeviceWork::Streams{callers, calls});
}

c10::intrusive_ptr<c10d::Work> Group::launch_on_host(const Label& label, Operation operation, Manner manner) {
    const Handle comm = host();
    apply_timeout_until_done(comm, manner, operation);
    check(comm_group_start());
    const bool refused = operation.submit(comm.get(), nullptr) != COMM_OK;
    const std::string refusal = refused ? comm_last_error() : "";
    comm_request_t request = nullptr;
    if (manner.blocking || operation.bytes() <= small_operation) {
        identity().check(comm_group_end_here(&request, manner.blocking ? caller_patience : 0));
    } else {
        identity().check(comm_group_end(&request));
    }
    auto flight = std::make_shared<Flight>(request, ending_on_host(label.type, refused));
    if (!flight->wait_for({})) watch(flight);
    // The calls before a refused one are under way, and need their buffers. Nothing is copied out of those.
    if (refused) operation.cancel();
    auto work = HostWork::follow(rank_, label, std::move(operation), std::move(flight), lifetime_);
    if (refused) throw identity().error(refusal);
    return work;
}

void Group::watch(const std::shared_ptr<Flight>& flight) {
    const std::scoped_lock lock(mutex_);
    if (flights_.size() == flights_.capacity()) {
        std::erase_if(flights_, std::mem_fn(&std::weak_ptr<Flight>::expired));
        flights_.reserve(2 * flights_.size());  // or a sweep that frees little would soon be repeated
    }
    flights_.push_back(flight);
}

void Group::refuse(at::Device device) {
    const std::optional<Device> used = this->device();
    const Handle comm = device.is_cuda() && used ? used->comm : host();
    // No buffer holds this count, so libcomm refuses the call too.
    comm_allreduce(nullptr, nullptr, SIZE_MAX, COMM_UINT8, COMM_SUM, comm.get(), nullptr);
}

comm_status_t Group::status() {
    for (const Handle& comm : communicators()) {
        if (const comm_status_t status = comm_async_error(comm.get()); status != COMM_OK) return status;
    }
    return ended() ? COMM_ERR_ABORTED : COMM_OK;
}

std::string Group::transport(int peer) {
    const Handle comm = host();
    const char* const name = comm_get_transport(comm.get(), peer);
    if (name == nullptr) throw identity().error(comm_last_error());
    return name;
}

void Group::abort() {
    if (getpid() != owner_) return;
    const std::scoped_lock lock(mutex_);
    if (!ended()) ended_ = "aborted";
    if (host_) comm_abort(host_.get());
    if (device_) comm_abort(device_->comm.get());
}

void Group::revoke() {
    const WithoutGil others_run;
    for (const Handle& comm : communicators()) identity().check(comm_revoke(comm.get()));
}

// Those that are not done.
std::vector<std::shared_ptr<Flight>> Group::flights() {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<Flight>> pending;
    for (const std::weak_ptr<Flight>& known : flights_) {
        auto flight = known.lock();
        if (flight && !flight->wait_for({})) pending.push_back(std::move(flight));
    }
    return pending;
}

void Group::finish_collectives(std::chrono::milliseconds patience) {
    const WithoutGil others_run;
    wait_interruptibly(patience, [this](std::chrono::milliseconds slice) {
        return std::ranges::all_of(flights(), [&](const std::shared_ptr<Flight>& flight) {
            return flight->ending() != Flight::Ending::awaits || flight->wait_for(slice);
        });
    });
}

void Group::drain(std::optional<std::chrono::milliseconds> patience) {
    const auto cancelled = [](const std::shared_ptr<Flight>& left) {
        return left->ending() == Flight::Ending::cancels;
    };
    try {
        if (!patience || patience->count() > 0) finish_collectives(patience.value_or(kNoTimeout));
        // Polled, since a receive that is waited for fails if its source has left.
        poll_interruptibly(closing_grace, [this] { return flights().empty(); });
        if (!std::ranges::all_of(flights(), cancelled)) abort();
    } catch (...) {
        abort();
        throw;
    }
}

void Group::close(std::optional<std::chrono::milliseconds> patience) {
    // A forked child has only a copy, without the threads that would finish anything.
    if (getpid() != owner_) return;
    const WithoutGil others_run;
    pool_->close();
    drain(patience);
    std::unique_lock lock(mutex_);
    if (!ended()) ended_ = "destroyed";
    const Handle last_of_host = std::move(host_);
    const std::optional<Device> last_of_device = std::exchange(device_, std::nullopt);
    lock.unlock();
}

void Group::close_quietly() noexcept {
    try {
        close();
    } catch (const std::exception&) {
        // Interrupted, and so aborted: the handles go with the members.
    }
}

}  // namespace comm_torch
