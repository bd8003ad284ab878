#pragma once

#include <torch/version.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "adapters/torch/collectives.hpp"
#include "adapters/torch/group.hpp"

namespace comm_torch {

// libcomm as PyTorch calls it. Where PyTorch has renamed a method, the old name still receives the calls.
class Backend final : public c10d::Backend {
public:
    using Tensors = std::vector<at::Tensor>;
    using Lists = std::vector<Tensors>;
    using WorkPtr = c10::intrusive_ptr<c10d::Work>;

    // What a reconfigurable group keeps from one set of ranks to the next.
    struct Reconfiguration {
        c10::intrusive_ptr<c10d::Store> store;
        std::string handle;
    };

    explicit Backend(std::shared_ptr<Group> group, Reconfiguration reconfiguration = {});
    // A process group that is merely dropped, as torchft does, ends as if it were destroyed.
    ~Backend() override { group()->close_quietly(); }

    WorkPtr barrier(const c10d::BarrierOptions& options) override;
    void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;
    WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
    WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
    WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
    WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override;
    WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
    WorkPtr allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
    WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override;
    WorkPtr allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
    WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                            const c10d::AllgatherOptions& options) override;
    WorkPtr reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) override;
    WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::ReduceScatterOptions& options) override;
    WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                            const c10d::ReduceScatterOptions& options) override;
    WorkPtr gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
    WorkPtr gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) override;
#endif
    WorkPtr scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override;
    WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                          std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) override;
    WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
    WorkPtr send(Tensors& tensors, int peer, int tag) override;
    WorkPtr recv(Tensors& tensors, int peer, int tag) override;
    WorkPtr recvAnysource(Tensors& tensors, int tag) override;

    // Messages on a stream must begin together. Without a GPU, batch_isend_irecv returns a work for each, as Gloo's
    // does.
    bool supportsCoalescing() const override;
    void startCoalescing() override;
    WorkPtr endCoalescing() override;

    // Only a backend that can split is told its device at once, and older releases split to make a DeviceMesh.
    bool supportsSplitting() const override { return true; }
    c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                                            const c10::intrusive_ptr<Options>& options) override;
    void eagerConnectSingleDevice(at::Device device) override;

    bool supportsShrinking() const override { return true; }
    c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                             const c10::intrusive_ptr<Options>& options) override;
#ifdef C10D_BACKEND_HAS_RECONFIGURE
    bool supportsReconfigure() const override { return reconfiguration_.store.defined(); }
    c10d::ReconfigureHandle get_reconfigure_handle() const override;
    WorkPtr reconfigure(const c10d::ReconfigureOptions& options) override;
#endif

    // For DDP's buckets and FSDP's buffers. On a GPU they stay with PyTorch's allocator, which knows the streams that
    // use them. The CPU has no index.
    bool supportsTensorAlloc(c10::DeviceIndex device) override { return device < 0; }
    at::Tensor allocateTensor(long count, at::TensorOptions options) override;

    const std::string getBackendName() const override { return options_->backend; }  // NOLINT(*-const-return-type)
    c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
    void setSequenceNumberForGroup() override {}
    uint64_t getSequenceNumberForGroup() override { return collectives_; }
    void setTimeout(std::chrono::milliseconds timeout) override;
    c10d::ErrorType getError() override;
    void abort() override;
    void shutdown() override;

    // Another thread may abort it while a reconfigure replaces it.
    std::shared_ptr<Group> group() const { return group_; }

private:
    // Calls `build(Collectives)` and launches what it made, which yields `results`.
    template <class CallOptions, class Build>
    WorkPtr run(const Label& label, const CallOptions& options, Tensors results, Build build);

    c10::intrusive_ptr<Options> options_;
    std::atomic<std::shared_ptr<Group>> group_;
    Reconfiguration reconfiguration_;
    std::atomic<uint64_t> collectives_ = 0;
    // Between startCoalescing and endCoalescing.
    std::optional<Operation> batch_;
    c10d::OpType batch_type_ = c10d::OpType::RECV;  // until it has a send, or a collective
};

}  // namespace comm_torch
