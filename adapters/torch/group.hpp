#pragma once

#include <c10/core/Stream.h>
#include <unistd.h>

#include "adapters/torch/handle.hpp"
#include "adapters/torch/tensor_pool.hpp"
#include "adapters/torch/work.hpp"

namespace comm_torch {

// The communicators of one process group, and the operations in flight on them. CPU tensors have one that never calls
// CUDA, since it would take a pinned tensor for a device's; CUDA tensors have another.
class Group {
public:
    struct Manner {
        bool blocking = false;                  // the caller is about to wait
        std::chrono::milliseconds timeout{-1};  // negative: the group's
    };

    // It takes no calls before `meet` or `adopt`. A negative timeout leaves it to COMM_TIMEOUT.
    Group(const Identity& identity, int rank, std::chrono::milliseconds timeout, std::vector<int> parent_ranks = {});
    Group(const Group&) = delete;
    Group& operator=(const Group&) = delete;
    ~Group();

    void meet(const comm_bootstrap_t& bootstrap);
    // Takes over `comm`, for CPU tensors.
    void adopt(comm_t comm);
    Handle host();

    c10::intrusive_ptr<c10d::Work> launch(const Label& label, Operation operation, Manner manner);
    // A collective that this rank cannot make still takes its turn, so that peers do not pair it with the next one.
    void refuse(at::Device device);

    // Collective, unless it has been done before.
    void connect(at::Device device);
    // Waits for the current stream and for the calls on the device, and throws what broke those.
    void synchronize_device();
    void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }
    [[nodiscard]] std::chrono::milliseconds timeout() const { return timeout_; }
    [[nodiscard]] int rank() const { return rank_; }
    // After a shrink, grow or join, what each rank was before it, with -1 for a newcomer. Otherwise it is empty.
    [[nodiscard]] const std::vector<int>& parent_ranks() const { return parent_ranks_; }
    [[nodiscard]] TensorPool& pool() const { return *pool_; }
    [[nodiscard]] const Identity& identity() const { return lifetime_->identity; }
    [[nodiscard]] comm_status_t status();
    [[nodiscard]] std::string transport(int peer);

    // Waits for the calls that `close` would wait for. A patience of zero has no end.
    void finish_collectives(std::chrono::milliseconds patience = kNoTimeout);
    void abort();
    // As comm_revoke: it waits for no rank, and unless calls are in flight it fails none that slower ranks are in.
    void revoke();
    // Destroys the communicators. What is awaited gets `patience` to finish, or all that it needs, and then everything
    // in flight gets a moment. Receives that are left are cancelled, and anything else aborts them.
    void close(std::optional<std::chrono::milliseconds> patience = std::nullopt);
    void close_quietly() noexcept;
    // Whether it has been aborted or closed.
    [[nodiscard]] bool ended() const { return ended_ != nullptr; }
    // Later than `close`, if that left a callback running.
    [[nodiscard]] bool destroyed() const { return lifetime_->communicators == 0; }

private:
    struct Device {
        Handle comm;
        c10::Stream stream;  // for asynchronous calls; one is enough, since a communicator runs one group at a time
    };

    [[nodiscard]] comm_t init(const comm_bootstrap_t& bootstrap, int device) const;
    std::vector<Handle> communicators();
    std::optional<Device> device();
    c10::intrusive_ptr<c10d::Work> launch_on_host(const Label& label, Operation operation, Manner manner);
    c10::intrusive_ptr<c10d::Work> launch_on_device(const Label& label, const Operation& operation, Manner manner);
    void watch(const std::shared_ptr<Flight>& flight);
    void apply_timeout(comm_t comm, Manner manner) const;
    void apply_timeout_until_done(const Handle& comm, Manner manner, Operation& operation);
    std::vector<std::shared_ptr<Flight>> flights();
    void drain(std::optional<std::chrono::milliseconds> patience);

    int rank_;
    std::vector<int> parent_ranks_;
    pid_t owner_ = getpid();
    std::atomic<std::chrono::milliseconds> timeout_;
    std::shared_ptr<std::atomic<uint64_t>> host_launches_ = std::make_shared<std::atomic<uint64_t>>(0);
    std::shared_ptr<Lifetime> lifetime_;
    std::shared_ptr<TensorPool> pool_ = std::make_shared<TensorPool>();
    std::mutex queueing_;  // one thread at a time orders work on the device's streams

    // Never held for long, nor while Python may run. A call copies the handle that it uses, so closing cannot free it.
    std::mutex mutex_;
    Handle host_;
    std::optional<Device> device_;
    std::atomic<const char*> ended_ = nullptr;  // "aborted" or "destroyed"
    std::vector<std::weak_ptr<Flight>> flights_;
    std::shared_ptr<Flight> last_on_device_;  // which its work, unlike a HostWork, may not keep until it is done
};

}  // namespace comm_torch
