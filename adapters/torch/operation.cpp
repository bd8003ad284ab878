#include "adapters/torch/operation.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include "adapters/torch/types.hpp"

namespace comm_torch {
namespace {

// Whether its memory holds its values, in order.
bool is_plain(const at::Tensor& tensor) { return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg(); }

at::Tensor plain_like(const at::Tensor& tensor) { return at::empty(tensor.sizes(), tensor.options()); }

}  // namespace

void Operation::admit(const at::Tensor& tensor) {
    require(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
            "a tensor is sparse, nested or quantized; only all_reduce takes any of these, a sparse COO tensor");
    require(tensor.is_cpu() || tensor.is_cuda(), "a tensor is on ", tensor.device(), ", but must be on cpu or cuda");
    // FSDP frees the storage under tensors that it keeps.
    const size_t end = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                                        static_cast<size_t>(tensor.storage_offset()));
    require(tensor.numel() == 0 || end <= tensor.storage().nbytes(), "a tensor is larger than its storage");
    settle_on(tensor.device());
}

void Operation::settle_on(at::Device device) {
    if (!device_) device_ = device;
    require(device == *device_, "tensors are on both ", *device_, " and ", device);
}

Buffer Operation::hold(const at::Tensor& plain) {
    const Element element = element_of(plain.scalar_type());
    held_.push_back(plain.storage());
    bytes_ += plain.nbytes();
    return {plain.data_ptr(), static_cast<size_t>(plain.numel()) * element.count, element.dtype};
}

void Operation::copy_out(const at::Tensor& from, const at::Tensor& to) {
    require(at::has_internal_overlap(to) != at::MemOverlap::Yes,
            "an output's elements share memory, as after expand(): clone it first");
    held_.push_back(to.storage());
    then([from, to] { to.copy_(from); });
}

Buffer Operation::input(const at::Tensor& tensor) {
    admit(tensor);
    return hold(is_plain(tensor) ? tensor : plain_like(tensor).copy_(tensor));
}

// Tensors that are not plain get buffers of their own.
bool Operation::clash(const at::Tensor& input, const at::Tensor& output, std::optional<int64_t> in_place) {
    if (input.numel() == 0 || output.numel() == 0 || !is_plain(input) || !is_plain(output)) return false;
    const int64_t offset =
        reinterpret_cast<intptr_t>(input.const_data_ptr()) - reinterpret_cast<intptr_t>(output.const_data_ptr());
    return offset != in_place && std::cmp_less(offset, output.nbytes()) && std::cmp_less(-offset, input.nbytes());
}

Buffer Operation::input(const at::Tensor& tensor, const at::Tensor& output, std::optional<int64_t> in_place) {
    admit(tensor);
    admit(output);
    return input(clash(tensor, output, in_place) ? tensor.clone() : tensor);
}

Buffer Operation::output(const at::Tensor& tensor) {
    admit(tensor);
    if (is_plain(tensor)) return hold(tensor);
    const at::Tensor staged = plain_like(tensor);
    copy_out(staged, tensor);
    return hold(staged);
}

Buffer Operation::in_place(const at::Tensor& tensor) {
    admit(tensor);
    if (is_plain(tensor)) return hold(tensor);
    const at::Tensor staged = plain_like(tensor).copy_(tensor);
    copy_out(staged, tensor);
    return hold(staged);
}

std::pair<Blocks, std::vector<at::Tensor>> Operation::pack(at::TensorList tensors) {
    const at::Tensor& first = tensors.front();
    int64_t total = 0;
    for (const at::Tensor& tensor : tensors) {
        admit(tensor);
        require(tensor.dtype() == first.dtype(), "a list holds both ", first.dtype(), " and ", tensor.dtype());
        total += tensor.numel();
    }
    const at::Tensor all = at::empty({total}, first.options());
    Blocks blocks{hold(all), {}};
    std::vector<at::Tensor> parts;
    int64_t offset = 0;
    for (const at::Tensor& tensor : tensors) {
        blocks.counts.push_back(static_cast<size_t>(tensor.numel()) * element_of(first.scalar_type()).count);
        parts.push_back(all.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
        offset += tensor.numel();
    }
    return {std::move(blocks), std::move(parts)};
}

Blocks Operation::inputs(at::TensorList tensors) {
    const auto [blocks, parts] = pack(tensors);
    for (size_t i = 0; i < parts.size(); ++i) parts[i].copy_(tensors[i]);
    return blocks;
}

Blocks Operation::outputs(at::TensorList tensors) {
    const auto [blocks, parts] = pack(tensors);
    for (size_t i = 0; i < parts.size(); ++i) copy_out(parts[i], tensors[i]);
    return blocks;
}

void Operation::append(Operation later) {
    if (later.device_) settle_on(*later.device_);
    bytes_ += later.bytes_;
    std::ranges::move(later.held_, std::back_inserter(held_));
    std::ranges::move(later.calls_, std::back_inserter(calls_));
    std::ranges::move(later.steps_, std::back_inserter(steps_));
    std::ranges::move(later.results_, std::back_inserter(results_));
}

comm_status_t Operation::submit(comm_t comm, void* stream) const {
    for (const Call& call : calls_) {
        if (const comm_status_t status = call(comm, stream); status != COMM_OK) return status;
    }
    return COMM_OK;
}

void Operation::finish() const {
    // Like libcomm's own writes, these pass autograd by, so they work on leaves and on inference tensors.
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    for (const std::function<void()>& step : steps_) step();
}

void Operation::release() {
    held_.clear();
    calls_.clear();
    steps_.clear();
}

}  // namespace comm_torch
