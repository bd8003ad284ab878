#pragma once

#include <atomic>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "adapters/torch/identity.hpp"
#include "adapters/torch/operation.hpp"

namespace comm_torch {

// How an operation appears to PyTorch and its profiler.
struct Label {
    c10d::OpType type;
    const char* title;
    std::vector<at::Tensor> inputs;
    int source = -1;  // of a receive
};

// A request, which the group watches for as long as it is in flight. It holds no tensor, so any thread may drop it.
class Flight {
public:
    Flight(comm_request_t owned, bool awaited) : request_(owned), awaited_(awaited) {}
    Flight(const Flight&) = delete;
    Flight& operator=(const Flight&) = delete;
    ~Flight() { comm_request_free(request_); }

    [[nodiscard]] comm_request_t request() const { return request_; }
    // Says whether it is done, well or not.
    [[nodiscard]] bool wait_for(std::chrono::duration<double> longest) const;

    // Whether ending the group waits for it. It does not for a message, nor once its caller has stopped waiting.
    [[nodiscard]] bool awaited() const { return awaited_; }
    void give_up() { awaited_ = false; }

private:
    comm_request_t request_;
    std::atomic<bool> awaited_;
};

// What a group shares with its works and its communicator, either of which may outlive it.
struct Lifetime {
    explicit Lifetime(Identity of_group) : identity(std::move(of_group)) {}

    const Identity identity;
    std::atomic<size_t> callbacks = 0;  // given to libcomm, and not yet returned
    std::atomic<bool> destroyed = false;
};

// An operation on CPU tensors. Whichever thread first sees its request done settles it, so that a waiter depends on no
// callback. Only a future that was asked for by then is left to libcomm's callback, which runs the future's.
// No work is done before its future is.
class HostWork final : public c10d::Work {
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
    int sourceRank() const override { return source_ < 0 ? Work::sourceRank() : source_; }

private:
    void settle();
    void deliver();
    void complete(c10::ivalue::Future& future);
    bool wait_for_future(std::chrono::milliseconds longest);

    const char* title_;
    int source_;
    Operation operation_;
    std::shared_ptr<Flight> flight_;
    std::shared_ptr<Lifetime> lifetime_;
    std::atomic<bool> claimed_ = false;
    c10::intrusive_ptr<c10::ivalue::Future> future_;  // guarded by the base's mutex
};

}  // namespace comm_torch
