#include "adapters/torch/device_work.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"

namespace comm_torch {
namespace {

// A future orders streams only on the devices of its storages, and a rank that only sends may have no result.
std::optional<std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>>> storages_of(const Operation& operation) {
    const auto on_device = [](const at::Tensor& result) { return result.is_cuda(); };
    if (std::ranges::any_of(operation.results(), on_device)) return std::nullopt;  // it finds those itself
    std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> storages;
    for (const at::Storage& storage : operation.held()) storages.push_back(storage.getWeakStorageImpl());
    return storages;
}

}  // namespace

DeviceWork::DeviceWork(int rank, const Label& label, const Operation& operation, std::shared_ptr<Flight> flight,
                       std::shared_ptr<Lifetime> lifetime, const std::shared_ptr<comm_communicator>& comm,
                       Streams streams)
    : Work(rank, label, std::move(flight), std::move(lifetime)),
      comm_(comm),
      streams_(streams),
      captured_(streams.calls.is_capturing()),
      done_(streams.calls.device_type()),
      results_(operation.results()),
      future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{operation.device()})) {
    if (streams.calls != streams.callers) held_ = operation.held();
    const c10::StreamGuard on_stream(streams.calls);
    operation.finish();
    done_.record(streams.calls);
    future_->markCompleted(results_, storages_of(operation));
    finish();
}

// The caller's stream has not waited, so the allocator must keep the memory from reuse until the call has passed. That
// is the last resort, since it delays reuse by an unknown time, and during a capture until its end.
DeviceWork::~DeviceWork() {
    try {
        const c10::impl::VirtualGuardImpl runtime(streams_.calls.device_type());
        for (const at::Storage& storage : held_) runtime.recordDataPtrOnStream(storage.data_ptr(), streams_.calls);
    } catch (const std::exception& thrown) {
        TORCH_WARN("the tensors of ", title(), " may be reused while it runs: ", thrown.what());
    }
}

// A failure may let the stream go on before it ends the request, so the communicator is asked too.
bool DeviceWork::poll() {
    const auto comm = comm_.lock();
    const comm_status_t broken = comm ? comm_async_error(comm.get()) : COMM_OK;
    const bool ended = flight().wait_for({});
    if (!ended && broken == COMM_OK) return false;
    const comm_status_t status = ended ? comm_wait(flight().request()) : broken;
    if (status != COMM_OK) finish(std::make_exception_ptr(identity().error(comm_last_error())));
    flight().set_result(status);
    return true;
}

bool DeviceWork::isCompleted() {
    if (!captured_ && !done_.query()) return poll() && !isSuccess();
    // libcomm sees a moment later that the stream has passed the call, and how it ended.
    return flight().wait_for(std::chrono::seconds(1)) && poll();
}

void DeviceWork::synchronize() {
    const c10::Stream current =
        c10::impl::VirtualGuardImpl(streams_.calls.device_type()).getStream(streams_.calls.device());
    // Outside its capture the call is only a node of a graph, and CUDA refuses its event.
    if (current != streams_.calls && (!captured_ || current.is_capturing())) done_.block(current);
    std::vector<at::Storage> released;  // after the lock, since that may need the GIL
    if (current == streams_.callers) {
        const std::scoped_lock lock(mutex_);
        released.swap(held_);
    }
    Work::synchronize();
}

// With a timeout the host waits too.
bool DeviceWork::wait(std::chrono::milliseconds timeout) {
    const WithoutGil others_run;
    if (timeout != kNoTimeout) {
        await(timeout, [this](auto slice) { return poll_for(slice, [this] { return isCompleted(); }); });
    }
    poll();
    synchronize();  // on failure too, since the GPU may still write
    if (const std::exception_ptr failure = exception()) std::rethrow_exception(failure);
    return true;
}

c10::intrusive_ptr<c10::ivalue::Future> DeviceWork::getFutureResult() {
    if (!watched_.exchange(true)) on_done([](Flight& ended, comm_status_t status) { ended.set_result(status); });
    return Work::getFutureResult();
}

}  // namespace comm_torch
