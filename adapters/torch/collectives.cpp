#include "adapters/torch/collectives.hpp"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>

#include "adapters/torch/types.hpp"

namespace comm_torch {
namespace {

// From this size of the average block on, a broadcast into each tensor of a list beats a copy out of one buffer.
constexpr size_t large_block = 1 << 20;

void check_holds(const at::Tensor& whole, const at::Tensor& part, int64_t times = 1) {
    require(whole.dtype() == part.dtype(), "tensors are of both ", whole.dtype(), " and ", part.dtype());
    require(whole.numel() == part.numel() * times, "a tensor has ", whole.numel(), " elements and needs ",
            part.numel() * times);
}

}  // namespace

int Collectives::checked_rank(int64_t rank) const {
    require(rank >= 0 && rank < size_, "there is no rank ", rank, " in a group of ", size_);
    return static_cast<int>(rank);
}

void Collectives::check_one_each(at::TensorList list) const {
    require(std::cmp_equal(list.size(), size_), "a list has ", list.size(), " tensors and needs ", size_,
            ", one for each rank");
}

void Collectives::check_own_entry(at::TensorList list, const at::Tensor& tensor) const {
    check_one_each(list);
    check_holds(list[static_cast<size_t>(rank_)], tensor);
}

void Collectives::check_every_entry(at::TensorList list, const at::Tensor& tensor) const {
    check_one_each(list);
    for (const at::Tensor& entry : list) check_holds(entry, tensor);
}

int64_t Collectives::own_offset(const at::Tensor& block) const { return rank_ * block.numel() * block.element_size(); }

void Collectives::barrier() {
    operation_.call([](comm_t comm, void*) { return comm_barrier(comm); });
}

void Collectives::broadcast(const at::Tensor& tensor, int64_t root) {
    const Buffer buffer = checked_rank(root) == rank_ ? operation_.input(tensor) : operation_.output(tensor);
    broadcast(buffer, buffer, checked_rank(root));
}

void Collectives::broadcast(Buffer from, Buffer to, int root) {
    operation_.call([=](comm_t comm, void* stream) {
        return comm_broadcast(from.data, to.data, to.count, to.dtype, root, comm, stream);
    });
}

void Collectives::allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op) {
    const comm_op_t how = op_of(op, tensor.scalar_type());
    const at::Tensor mine = scaled(tensor, op);
    const Buffer to = mine.is_same(tensor) ? operation_.in_place(tensor) : operation_.output(tensor);
    const Buffer from = mine.is_same(tensor) ? to : operation_.input(mine);
    operation_.call([=](comm_t comm, void* stream) {
        return comm_allreduce(from.data, to.data, to.count, to.dtype, how, comm, stream);
    });
}

// Every rank gathers all the entries, and adds them up in the same order.
void Collectives::allreduce_sparse(const at::Tensor& tensor, const at::Tensor& mine, at::IntArrayRef entries) {
    const auto gather_rows = [&](const at::Tensor& rows) {
        std::vector<int64_t> shape = rows.sizes().vec();
        shape.front() = std::accumulate(entries.begin(), entries.end(), int64_t{0});
        at::Tensor all = at::empty(shape, rows.options());
        allgather(all.split_with_sizes(entries), rows);
        return all;
    };
    const at::Tensor indices = gather_rows(mine._indices().t());
    const at::Tensor values = gather_rows(mine._values());
    operation_.then([=] {
        tensor.copy_(at::_sparse_coo_tensor_unsafe(indices.t(), values, tensor.sizes(), tensor.options()).coalesce());
    });
}

void Collectives::reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, int64_t root) {
    const comm_op_t how = op_of(op, tensor.scalar_type());
    const Buffer from = operation_.input(scaled(tensor, op));
    const Buffer to = checked_rank(root) == rank_ ? operation_.output(tensor) : Buffer{};
    operation_.call([=](comm_t comm, void* stream) {
        return comm_reduce(from.data, to.data, from.count, from.dtype, how, static_cast<int>(root), comm, stream);
    });
}

void Collectives::allgather(const at::Tensor& output, const at::Tensor& input) {
    check_holds(output, input, size_);
    const Buffer from = operation_.input(input, output, own_offset(input));
    operation_.call([from, to = operation_.output(output)](comm_t comm, void* stream) {
        return comm_allgather(from.data, to.data, from.count, from.dtype, comm, stream);
    });
}

void Collectives::allgather(at::TensorList outputs, const at::Tensor& input) {
    check_own_entry(outputs, input);
    size_t bytes = 0;
    bool clashes = false;
    operation_.admit(input);
    for (int root = 0; const at::Tensor& output : outputs) {
        operation_.admit(output);
        bytes += output.nbytes();
        clashes |= Operation::clash(input, output, root++ == rank_ ? std::optional<int64_t>(0) : std::nullopt);
    }
    if (bytes >= large_block * outputs.size()) {
        // An earlier broadcast could overwrite an input that shares memory with the list.
        const Buffer from = operation_.input(clashes ? input.clone() : input);
        for (int root = 0; root < size_; ++root) {
            broadcast(from, operation_.output(outputs[static_cast<size_t>(root)]), root);
        }
        return;
    }
    const Buffer from = operation_.input(input);
    operation_.call([from, to = operation_.outputs(outputs)](comm_t comm, void* stream) {
        return comm_allgatherv(from.data, to.all.data, to.counts.data(), nullptr, from.dtype, comm, stream);
    });
}

void Collectives::reduce_scatter(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op) {
    check_holds(input, output, size_);
    const comm_op_t how = op_of(op, input.scalar_type());
    const Buffer from = operation_.input(scaled(input, op), output, -own_offset(output));
    operation_.call([=, to = operation_.output(output)](comm_t comm, void* stream) {
        return comm_reduce_scatter(from.data, to.data, to.count, to.dtype, how, comm, stream);
    });
}

void Collectives::reduce_scatter(const at::Tensor& output, at::TensorList inputs, const c10d::ReduceOp& op) {
    check_own_entry(inputs, output);
    const comm_op_t how = op_of(op, output.scalar_type());
    std::vector<at::Tensor> mine;
    for (const at::Tensor& input : inputs) mine.push_back(scaled(input, op));
    operation_.call([how, from = operation_.inputs(mine), to = operation_.output(output)](comm_t comm, void* stream) {
        return comm_reduce_scatterv(from.all.data, from.counts.data(), nullptr, to.data, to.dtype, how, comm, stream);
    });
}

void Collectives::gather(const at::Tensor& output, const at::Tensor& input, int64_t root) {
    if (checked_rank(root) != rank_) return gather(operation_.input(input), Buffer{}, checked_rank(root));
    check_holds(output, input, size_);
    gather(operation_.input(input, output, own_offset(input)), operation_.output(output), rank_);
}

void Collectives::gather(at::TensorList outputs, const at::Tensor& input, int64_t root) {
    if (checked_rank(root) == rank_) check_every_entry(outputs, input);
    gather(operation_.input(input), root == rank_ ? operation_.outputs(outputs).all : Buffer{}, checked_rank(root));
}

void Collectives::gather(Buffer from, Buffer to, int root) {
    operation_.call([=](comm_t comm, void* stream) {
        return comm_gather(from.data, to.data, from.count, from.dtype, root, comm, stream);
    });
}

void Collectives::scatter(const at::Tensor& output, at::TensorList inputs, int64_t root) {
    if (checked_rank(root) == rank_) check_every_entry(inputs, output);
    const Buffer from = root == rank_ ? operation_.inputs(inputs).all : Buffer{};
    operation_.call([=, to = operation_.output(output)](comm_t comm, void* stream) {
        return comm_scatter(from.data, to.data, to.count, to.dtype, static_cast<int>(root), comm, stream);
    });
}

// Split sizes count rows of the first dimension, and none means equal parts.
std::vector<size_t> Collectives::split_counts(const at::Tensor& tensor, at::IntArrayRef rows) const {
    const int64_t height = tensor.dim() == 0 ? 1 : tensor.size(0);
    require(!rows.empty() || height % size_ == 0, "a tensor's ", height, " rows do not divide among ", size_, " ranks");
    const std::vector<int64_t> parts =
        rows.empty() ? std::vector(static_cast<size_t>(size_), height / size_) : rows.vec();
    const bool in_range = std::ranges::all_of(parts, [&](int64_t part) { return part >= 0 && part <= height; });
    require(std::cmp_equal(parts.size(), size_) && in_range &&
                std::accumulate(parts.begin(), parts.end(), int64_t{0}) == height,
            "split sizes ", rows, " do not share a tensor's ", height, " rows among ", size_, " ranks");
    const auto width = static_cast<size_t>(tensor.numel() / std::max<int64_t>(height, 1));
    std::vector<size_t> counts(parts.begin(), parts.end());
    for (size_t& count : counts) count *= width * element_of(tensor.scalar_type()).count;
    return counts;
}

// Always the uneven call, since a rank that gives no split sizes may meet one that does.
void Collectives::alltoall(const at::Tensor& output, const at::Tensor& input, at::IntArrayRef output_rows,
                           at::IntArrayRef input_rows) {
    require(output.dtype() == input.dtype(), "tensors are of both ", output.dtype(), " and ", input.dtype());
    alltoall(Blocks{operation_.input(input, output), split_counts(input, input_rows)},
             Blocks{operation_.output(output), split_counts(output, output_rows)});
}

void Collectives::alltoall(at::TensorList outputs, at::TensorList inputs) {
    check_one_each(inputs);
    check_own_entry(outputs, inputs[static_cast<size_t>(rank_)]);
    alltoall(operation_.inputs(inputs), operation_.outputs(outputs));
}

void Collectives::alltoall(Blocks from, Blocks to) {
    operation_.call([from = std::move(from), to = std::move(to)](comm_t comm, void* stream) {
        return comm_alltoallv(from.all.data, from.counts.data(), nullptr, to.all.data, to.counts.data(), nullptr,
                              to.all.dtype, comm, stream);
    });
}

void Collectives::send(const at::Tensor& tensor, int peer, int tag) {
    operation_.call([=, from = operation_.input(tensor)](comm_t comm, void* stream) {
        return comm_send(from.data, from.count, from.dtype, peer, tag, comm, stream);
    });
}

void Collectives::recv(const at::Tensor& tensor, int peer, int tag) {
    if (tensor.is_cpu()) return recv_on_host(tensor, checked_rank(peer), tag, nullptr);
    operation_.call([=, to = operation_.output(tensor)](comm_t comm, void* stream) {
        return comm_recv(to.data, to.count, to.dtype, peer, tag, comm, stream);
    });
}

void Collectives::recv_from_any(const at::Tensor& tensor, int tag, const std::shared_ptr<comm_received_t>& received) {
    require(!tensor.is_cuda(), "only a CPU tensor can be received from any source: give recv a src");
    recv_on_host(tensor, COMM_ANY_SOURCE, tag, received);
}

// As on Gloo, a shorter message leaves the rest of the tensor as it was, and the timeout runs only during a wait.
void Collectives::recv_on_host(const at::Tensor& tensor, int source, int tag,
                               const std::shared_ptr<comm_received_t>& received) {
    operation_.call([=, to = operation_.in_place(tensor)](comm_t comm, void* stream) {
        return comm_recv_with(to.data, to.count, to.dtype, source, tag, COMM_RECV_SHORTER | COMM_RECV_STANDING,
                              received.get(), comm, stream);
    });
}

}  // namespace comm_torch
