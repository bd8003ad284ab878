#pragma once

#include <c10/core/Event.h>

#include "adapters/torch/host_work.hpp"

namespace comm_torch {

// An operation on CUDA tensors, which behaves as NCCL's do: it runs on a stream of the group's, `wait` makes the
// current stream wait for it, and its future is complete at once. All goes through c10's interfaces for any device.
class DeviceWork final : public c10d::Work {
public:
    // Queues the operation on `stream`, behind what the current stream has been given.
    DeviceWork(int rank, const Label& label, const Operation& operation, const std::shared_ptr<comm_communicator>& comm,
               c10::Stream stream, std::shared_ptr<const Lifetime> lifetime);

    bool isCompleted() override;
    bool wait(std::chrono::milliseconds timeout) override;
    void synchronize() override;
    std::vector<at::Tensor> result() override { return results_; }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
    int sourceRank() const override { return source_ < 0 ? Work::sourceRank() : source_; }

private:
    // Records a failure that came after the operation was queued.
    bool failed();

    const char* title_;
    int source_;
    std::weak_ptr<comm_communicator> comm_;
    std::shared_ptr<const Lifetime> lifetime_;
    c10::Device device_;
    c10::Event done_;
    std::vector<at::Tensor> results_;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace comm_torch
