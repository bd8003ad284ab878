#include "adapters/torch/device_work.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"

namespace comm_torch {

DeviceWork::DeviceWork(int rank, const Label& label, const Operation& operation,
                       const std::shared_ptr<comm_communicator>& comm, c10::Stream stream,
                       std::shared_ptr<const Lifetime> lifetime)
    : Work(rank, label.type, label.title, label.inputs),
      title_(label.title),
      source_(label.source),
      comm_(comm),
      lifetime_(std::move(lifetime)),
      device_(stream.device()),
      done_(device_.type()),
      results_(operation.results()),
      future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{device_})) {
    const c10::impl::VirtualGuardImpl runtime(device_.type());
    c10::Event inputs_ready(device_.type());
    inputs_ready.record(runtime.getStream(device_));
    inputs_ready.block(stream);
    // The allocator now keeps their memory from reuse until `stream` has passed, even if the caller drops them.
    for (const at::Storage& storage : operation.held()) runtime.recordDataPtrOnStream(storage.data_ptr(), stream);

    const c10::StreamGuard on_stream(stream);
    check(comm_group_start());
    const bool refused = operation.submit(comm.get(), stream.native_handle()) != COMM_OK;
    const std::string refusal = refused ? comm_last_error() : "";
    lifetime_->identity.check(comm_group_end(nullptr));
    if (refused) throw lifetime_->identity.error(refusal);
    operation.finish();
    done_.record(stream);
    future_->markCompleted(results_);
    finish();
}

bool DeviceWork::failed() {
    const auto comm = comm_.lock();
    if (!comm || comm_async_error(comm.get()) == COMM_OK) return false;
    finish(std::make_exception_ptr(lifetime_->identity.error(comm_last_error())));
    return true;
}

// The event is asked first: a failure also lets the stream go on.
bool DeviceWork::isCompleted() {
    const bool passed = done_.query();
    return failed() || passed;
}

void DeviceWork::synchronize() {
    done_.block(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
    Work::synchronize();
}

// With a timeout the host waits too.
bool DeviceWork::wait(std::chrono::milliseconds timeout) {
    const WithoutGil others_run;
    if (timeout != kNoTimeout && !poll_interruptibly(timeout, [this] { return isCompleted(); }))
        throw lifetime_->identity.error(still_in_flight(title_, timeout));
    failed();
    return Work::wait();
}

}  // namespace comm_torch
