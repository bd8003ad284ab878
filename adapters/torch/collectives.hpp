// PyTorch's forms of each collective, as calls of libcomm. Each function checks its tensors and adds to an operation.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "adapters/torch/operation.hpp"

namespace comm_torch {

class Collectives {
public:
    Collectives(Operation& operation, int rank, int size) : operation_(operation), rank_(rank), size_(size) {}

    void barrier();
    void broadcast(const at::Tensor& tensor, int64_t root);
    void allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op);
    // `tensor` is sparse and `mine` is it coalesced; `entries` has every rank's number of them.
    void allreduce_sparse(const at::Tensor& tensor, const at::Tensor& mine, at::IntArrayRef entries);
    void reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, int64_t root);
    void allgather(const at::Tensor& output, const at::Tensor& input);
    void allgather(at::TensorList outputs, const at::Tensor& input);
    void reduce_scatter(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op);
    void reduce_scatter(const at::Tensor& output, at::TensorList inputs, const c10d::ReduceOp& op);
    void gather(const at::Tensor& output, const at::Tensor& input, int64_t root);
    void gather(at::TensorList outputs, const at::Tensor& input, int64_t root);
    void scatter(const at::Tensor& output, at::TensorList inputs, int64_t root);
    void alltoall(const at::Tensor& output, const at::Tensor& input, at::IntArrayRef output_rows,
                  at::IntArrayRef input_rows);
    void alltoall(at::TensorList outputs, at::TensorList inputs);
    void send(const at::Tensor& tensor, int peer, int tag);
    void recv(const at::Tensor& tensor, int peer, int tag);
    void recv_from_any(const at::Tensor& tensor, int tag, const std::shared_ptr<comm_received_t>& received);

private:
    [[nodiscard]] int checked_rank(int64_t rank) const;
    void check_one_each(at::TensorList list) const;
    // Checks a list against the tensor that goes with this rank's entry, or with every entry.
    void check_own_entry(at::TensorList list, const at::Tensor& tensor) const;
    void check_every_entry(at::TensorList list, const at::Tensor& tensor) const;
    [[nodiscard]] std::vector<size_t> split_counts(const at::Tensor& tensor, at::IntArrayRef rows) const;
    // Where this rank's block starts, in bytes, among blocks like `block`.
    [[nodiscard]] int64_t own_offset(const at::Tensor& block) const;

    void broadcast(Buffer from, Buffer to, int root);
    void gather(Buffer from, Buffer to, int root);
    void alltoall(Blocks from, Blocks to);
    void recv_on_host(const at::Tensor& tensor, int source, int tag, const std::shared_ptr<comm_received_t>& received);

    Operation& operation_;
    int rank_;
    int size_;
};

}  // namespace comm_torch
