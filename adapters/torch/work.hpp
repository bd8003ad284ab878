// What the works on CPU tensors and on CUDA tensors share.
#pragma once

#include <torch/version.h>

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
    int source = -1;                                    // of a receive
    std::shared_ptr<const comm_received_t> received{};  // of one from any source, once it is done
};

// A request, which the group watches for as long as it is in flight. It holds no tensor, so any thread may drop it.
class Flight {
public:
    // What ending the group does with it, if it is still in flight.
    enum class Ending {
        awaits,
        aborts,   // a send on the host, or a call whose caller has stopped waiting
        cancels,  // a receive on the host, which comm_destroy withdraws with no harm to the peers
    };

    Flight(comm_request_t owned, Ending ending) : request_(owned), ending_(ending) {}
    Flight(const Flight&) = delete;
    Flight& operator=(const Flight&) = delete;
    ~Flight() { comm_request_free(request_); }

    [[nodiscard]] comm_request_t request() const { return request_; }
    // Says whether it is done, well or not. A receive on the host can time out only during waits longer than 0.
    [[nodiscard]] bool wait_for(std::chrono::duration<double> longest) const;

    [[nodiscard]] Ending ending() const { return ending_; }
    void give_up() {
        if (ending_ == Ending::awaits) ending_ = Ending::aborts;
    }

    // A future of a c10d::WorkResult.
    c10::intrusive_ptr<c10::ivalue::Future> result();
    // Completes that, and runs its callbacks, unless another thread has come first.
    void set_result(comm_status_t status);

private:
    comm_request_t request_;
    std::atomic<Ending> ending_;

    std::mutex mutex_;
    std::optional<c10d::WorkResult> known_;
    c10::intrusive_ptr<c10::ivalue::Future> result_;  // once it is asked for
};

// What a group shares with its works and its communicators, any of which may outlive it.
struct Lifetime {
    explicit Lifetime(Identity of_group) : identity(std::move(of_group)) {}

    const Identity identity;
    std::atomic<size_t> callbacks = 0;      // given to libcomm, and not yet returned
    std::atomic<size_t> communicators = 0;  // not yet destroyed
};

class Work : public c10d::Work {
public:
    Work(int rank, const Label& label, std::shared_ptr<Flight> flight, std::shared_ptr<Lifetime> lifetime);

    int sourceRank() const override;
    c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override { return flight_->result(); }
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
    // By which PyTorch's flight recorder learns that a call has completed.
    bool hasFutureResult() const override { return true; }
#endif

protected:
    [[nodiscard]] Flight& flight() const { return *flight_; }
    [[nodiscard]] const Identity& identity() const { return lifetime_->identity; }
    [[nodiscard]] const char* title() const { return title_; }

    // Runs `callback` once the request is done, on a thread of libcomm's.
    void on_done(std::function<void(Flight&, comm_status_t)> callback);
    // Repeats `done_within(slice)` until it is true. It throws at the timeout and on Ctrl-C, and the call goes on.
    void await(std::chrono::milliseconds timeout, const std::function<bool(std::chrono::milliseconds)>& done_within);

private:
    const char* title_;
    int source_;
    std::shared_ptr<const comm_received_t> received_;
    std::shared_ptr<Flight> flight_;
    std::shared_ptr<Lifetime> lifetime_;
};

}  // namespace comm_torch
