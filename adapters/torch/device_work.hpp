#pragma once

#include <c10/core/Event.h>

#include "adapters/torch/work.hpp"

namespace comm_torch {

// An operation on CUDA tensors, which behaves as NCCL's do: `wait` makes the current stream wait for it, and its future
// is complete at once. All goes through c10's interfaces for any device, so that the backend needs no CUDA to build.
class DeviceWork final : public Work {
public:
    struct Streams {
        c10::Stream callers;  // current when the call was made, so the allocator gives it the tensors' memory next
        c10::Stream calls;
    };

    // `flight` has just been queued on `streams.calls`, and the operation's last steps follow it there.
    DeviceWork(int rank, const Label& label, const Operation& operation, std::shared_ptr<Flight> flight,
               std::shared_ptr<Lifetime> lifetime, const std::shared_ptr<comm_communicator>& comm, Streams streams);
    DeviceWork(const DeviceWork&) = delete;
    DeviceWork& operator=(const DeviceWork&) = delete;
    ~DeviceWork() override;

    bool isCompleted() override;
    bool wait(std::chrono::milliseconds timeout) override;
    void synchronize() override;
    void blockCurrentStream() override { synchronize(); }
    std::vector<at::Tensor> result() override { return results_; }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
    c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;

private:
    // Says whether the call has ended or is bound to fail, and records a failure.
    bool poll();

    std::weak_ptr<comm_communicator> comm_;
    Streams streams_;
    bool captured_;  // into a graph, so `done_` cannot be asked
    c10::Event done_;
    std::vector<at::Storage> held_;  // until the caller's stream waits for the call; guarded by the base's mutex
    std::vector<at::Tensor> results_;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
    std::atomic<bool> watched_ = false;  // by a callback, for the sake of its result
};

}  // namespace comm_torch
