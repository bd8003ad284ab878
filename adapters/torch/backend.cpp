#include "adapters/torch/backend.hpp"

#include <ATen/Context.h>
#include <ATen/ops/tensor.h>
#include <c10/util/hash.h>

#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"

namespace comm_torch {
namespace {

using c10d::OpType;

// What the options of every collective have.
struct PlainOptions {
    bool asyncOp = true;
    std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
};

// PyTorch's lists date from when a process could bring several devices to one call.
template <class Entry>
const Entry& only(const std::vector<Entry>& entries) {
    require(entries.size() == 1, "a call takes one tensor or list for each process, not ", entries.size());
    return entries.front();
}

// A list that only a root has.
at::TensorList of_root(const Backend::Lists& lists) { return lists.empty() ? at::TensorList() : only(lists); }

Backend::Tensors flattened(const Backend::Lists& lists) {
    Backend::Tensors all;
    for (const Backend::Tensors& list : lists) all.insert(all.end(), list.begin(), list.end());
    return all;
}

void check_paired(size_t outputs, size_t inputs) {
    require(outputs == inputs, "there are ", outputs, " outputs for ", inputs, " inputs");
}

}  // namespace

Backend::Backend(std::shared_ptr<Group> group, Reconfiguration reconfiguration)
    : c10d::Backend(group->rank(), group->identity().size()),
      options_(c10::make_intrusive<Options>("libcomm",
                                            group->timeout().count() < 0 ? kBackendDefaultTimeout : group->timeout())),
      group_(std::move(group)),
      reconfiguration_(std::move(reconfiguration)) {
    init();
}

template <class CallOptions, class Build>
Backend::WorkPtr Backend::run(const Label& label, const CallOptions& options, Tensors results, Build build) {
    const bool collective = !c10d::isP2POp(label.type);
    if (collective) ++collectives_;
    Operation operation;
    try {
        if constexpr (requires { options.config; }) require(!options.config, "libcomm takes no config for a call");
        const at::AutoDispatchBelowADInplaceOrView unrecorded;
        build(Collectives(operation, rank_, size_));
    } catch (const c10::Error& refusal) {
        if (collective) group()->refuse(label.inputs.empty() ? operation.device() : label.inputs.front().device());
        throw group()->identity().error(label.title, " on rank ", rank_, ": ", refusal.what_without_backtrace());
    }
    operation.set_results(std::move(results));
    if (!batch_) return group()->launch(label, std::move(operation), {!options.asyncOp, options.timeout});
    batch_->append(std::move(operation));
    if (collective) batch_type_ = OpType::COALESCED;
    if (label.type == OpType::SEND && batch_type_ == OpType::RECV) batch_type_ = OpType::SEND;
    return nullptr;
}

Backend::WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
    if (!options.asyncOp) group()->synchronize_device();
    return run({OpType::BARRIER, "libcomm:barrier", {}}, options, {}, [](Collectives call) { call.barrier(); });
}

// Any call that times out names a rank that did not come, and does so on every rank.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
    if (const WorkPtr work = barrier(options)) work->wait();
}

Backend::WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
    return run({OpType::BROADCAST, "libcomm:broadcast", tensors}, options, tensors,
               [&](Collectives call) { call.broadcast(only(tensors), options.rootRank); });
}

Backend::WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
    if (tensors.size() == 1 && tensors.front().is_sparse()) return allreduce_sparse(tensors, options);
    return run({OpType::ALLREDUCE, "libcomm:all_reduce", tensors}, options, tensors,
               [&](Collectives call) { call.allreduce(only(tensors), options.reduceOp); });
}

// The buffers depend on the other ranks' numbers of entries, so even an asynchronous call waits for those.
Backend::WorkPtr Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
    const at::Tensor table = at::empty({size_, 2}, at::kLong);  // each rank's number of entries and hash of its shape
    at::Tensor mine;
    require(!batch_, "a sparse all_reduce cannot be coalesced");
    run({OpType::_ALLGATHER_BASE, "libcomm:sparse_sizes", {}}, PlainOptions{false, options.timeout}, {},
        [&](Collectives call) {
            require(only(tensors).is_sparse() && options.reduceOp.op_ == c10d::ReduceOp::SUM,
                    "a sparse all_reduce takes a COO tensor and can only sum");
            mine = only(tensors).coalesce();
            const auto shape = static_cast<int64_t>(c10::get_hash(mine.sizes().vec(), mine.sparse_dim()));
            call.allgather(table, at::tensor({mine._nnz(), shape}, at::kLong));
        })
        ->wait();
    return run({OpType::_ALLREDUCE_SPARSE, "libcomm:sparse_all_reduce", tensors}, options, tensors,
               [&](Collectives call) {
                   const auto rows = table.accessor<int64_t, 2>();
                   std::vector<int64_t> entries;
                   for (int peer = 0; peer < size_; ++peer) {
                       require(rows[peer][1] == rows[rank_][1], "the tensor has shape ", mine.sizes(),
                               " and sparse_dim ", mine.sparse_dim(), ", but rank ", peer, "'s differs");
                       entries.push_back(rows[peer][0]);
                   }
                   call.allreduce_sparse(only(tensors), mine, entries);
               });
}

Backend::WorkPtr Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
    return run({OpType::ALLREDUCE_COALESCED, "libcomm:all_reduce", tensors}, options, tensors, [&](Collectives call) {
        for (const at::Tensor& tensor : tensors) call.allreduce(tensor, options.reduceOp);
    });
}

Backend::WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
    return run({OpType::REDUCE, "libcomm:reduce", tensors}, options, tensors,
               [&](Collectives call) { call.reduce(only(tensors), options.reduceOp, options.rootRank); });
}

Backend::WorkPtr Backend::allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
    return run({OpType::ALLGATHER, "libcomm:all_gather", inputs}, options, flattened(outputs),
               [&](Collectives call) { call.allgather(only(outputs), only(inputs)); });
}

Backend::WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                          const c10d::AllgatherOptions& options) {
    return run({OpType::_ALLGATHER_BASE, "libcomm:all_gather", {input}}, options, {output},
               [&](Collectives call) { call.allgather(output, input); });
}

// `outputs` has a list for each rank, with a tensor for each input.
Backend::WorkPtr Backend::allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
    return run({OpType::ALLGATHER_COALESCED, "libcomm:all_gather", inputs}, options, flattened(outputs),
               [&](Collectives call) {
                   for (const Tensors& list : outputs) check_paired(list.size(), inputs.size());
                   for (size_t i = 0; i < inputs.size(); ++i) {
                       Tensors column;
                       for (const Tensors& list : outputs) column.push_back(list[i]);
                       call.allgather(column, inputs[i]);
                   }
               });
}

Backend::WorkPtr Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                          const c10d::AllgatherOptions& options) {
    return run({OpType::COALESCED, "libcomm:all_gather", inputs}, options, outputs, [&](Collectives call) {
        check_paired(outputs.size(), inputs.size());
        for (size_t i = 0; i < inputs.size(); ++i) call.allgather(outputs[i], inputs[i]);
    });
}

Backend::WorkPtr Backend::reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) {
    return run({OpType::REDUCE_SCATTER, "libcomm:reduce_scatter", flattened(inputs)}, options, outputs,
               [&](Collectives call) { call.reduce_scatter(only(outputs), only(inputs), options.reduceOp); });
}

Backend::WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                               const c10d::ReduceScatterOptions& options) {
    return run({OpType::_REDUCE_SCATTER_BASE, "libcomm:reduce_scatter", {input}}, options, {output},
               [&](Collectives call) { call.reduce_scatter(output, input, options.reduceOp); });
}

Backend::WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                          const c10d::ReduceScatterOptions& options) {
    return run({OpType::COALESCED, "libcomm:reduce_scatter", inputs}, options, outputs, [&](Collectives call) {
        check_paired(outputs.size(), inputs.size());
        for (size_t i = 0; i < inputs.size(); ++i) call.reduce_scatter(outputs[i], inputs[i], options.reduceOp);
    });
}

Backend::WorkPtr Backend::gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
    return run({OpType::GATHER, "libcomm:gather", inputs}, options, flattened(outputs),
               [&](Collectives call) { call.gather(of_root(outputs), only(inputs), options.rootRank); });
}

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
Backend::WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) {
    return run({OpType::GATHER, "libcomm:gather", {input}}, options, {output},
               [&](Collectives call) { call.gather(output, input, options.rootRank); });
}
#endif

Backend::WorkPtr Backend::scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) {
    return run({OpType::SCATTER, "libcomm:scatter", flattened(inputs)}, options, outputs,
               [&](Collectives call) { call.scatter(only(outputs), of_root(inputs), options.rootRank); });
}

Backend::WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                                        std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) {
    return run({OpType::ALLTOALL_BASE, "libcomm:all_to_all", {input}}, options, {output},
               [&](Collectives call) { call.alltoall(output, input, output_rows, input_rows); });
}

Backend::WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
    return run({OpType::ALLTOALL, "libcomm:all_to_all", inputs}, options, outputs,
               [&](Collectives call) { call.alltoall(outputs, inputs); });
}

Backend::WorkPtr Backend::send(Tensors& tensors, int peer, int tag) {
    return run({OpType::SEND, "libcomm:send", tensors}, PlainOptions{}, tensors,
               [&](Collectives call) { call.send(only(tensors), peer, tag); });
}

Backend::WorkPtr Backend::recv(Tensors& tensors, int peer, int tag) {
    return run({OpType::RECV, "libcomm:recv", tensors, peer}, PlainOptions{}, tensors,
               [&](Collectives call) { call.recv(only(tensors), peer, tag); });
}

Backend::WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) {
    const auto received = std::make_shared<comm_received_t>();
    return run({OpType::RECVANYSOURCE, "libcomm:recvAnySource", tensors, COMM_ANY_SOURCE, received}, PlainOptions{},
               tensors, [&](Collectives call) { call.recv_from_any(only(tensors), tag, received); });
}

bool Backend::supportsCoalescing() const { return at::hasCUDA(); }

void Backend::startCoalescing() {
    require(!batch_, "coalescing has begun already");
    batch_.emplace();
    batch_type_ = OpType::RECV;
}

Backend::WorkPtr Backend::endCoalescing() {
    std::optional<Operation> batch = std::exchange(batch_, std::nullopt);
    require(batch.has_value(), "coalescing has not begun");
    return group()->launch({batch_type_, "libcomm:coalesced", {}}, std::move(*batch), {});
}

void Backend::eagerConnectSingleDevice(at::Device device) {
    const WithoutGil others_run;
    try {
        if (device.is_cuda()) group()->connect(device);
    } catch (const c10::Error&) {
        // The old group is gone, so the caller needs this one to shrink it again. Its first call repeats the error.
        if (group()->parent_ranks().empty()) throw;
    }
}

at::Tensor Backend::allocateTensor(long count, at::TensorOptions options) {
    return options.device().is_cpu() ? group()->pool().allocate(count, options) : at::empty({count}, options);
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
    options_->timeout = timeout;
    group()->set_timeout(timeout);
}

c10d::ErrorType Backend::getError() {
    const comm_status_t status = group()->status();
    if (status == COMM_OK) return c10d::ErrorType::SUCCESS;
    return status == COMM_ERR_TIMEOUT ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

// PyTorch forgets an aborted group without shutting it down.
void Backend::abort() {
    const std::shared_ptr<Group> current = group();
    current->abort();
    current->close();
}

void Backend::shutdown() { group()->close(); }

}  // namespace comm_torch
