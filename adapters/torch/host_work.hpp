#pragma once

#include "adapters/torch/work.hpp"

namespace comm_torch {

// An operation on CPU tensors. Whichever thread first sees its request done settles it, so that a waiter depends on no
// callback. Only a future that was asked for by then is left to libcomm's callback, which runs the future's.
// No work is done before its future is.
class HostWork final : public Work {
public:
    // The work keeps itself, and so its tensors, until the request is done.
    static c10::intrusive_ptr<HostWork> follow(int rank, const Label& label, Operation operation,
                                               std::shared_ptr<Flight> flight, std::shared_ptr<Lifetime> lifetime);
    HostWork(int rank, const Label& label, Operation operation, std::shared_ptr<Flight> flight,
             std::shared_ptr<Lifetime> lifetime);

    bool isCompleted() override;
    bool wait(std::chrono::milliseconds timeout) override;
    std::vector<at::Tensor> result() override { return operation_.results(); }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

private:
    void settle();
    void deliver();
    void complete(c10::ivalue::Future& future);
    bool wait_for_future(std::chrono::milliseconds longest);

    Operation operation_;
    std::atomic<bool> claimed_ = false;
    comm_status_t status_ = COMM_OK;                  // once it is settled
    c10::intrusive_ptr<c10::ivalue::Future> future_;  // guarded by the base's mutex
};

}  // namespace comm_torch
