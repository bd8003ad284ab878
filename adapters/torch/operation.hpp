#pragma once

#include <ATen/core/Tensor.h>
#include <comm/comm.h>

#include <functional>
#include <optional>
#include <vector>

namespace comm_torch {

// A tensor's elements, side by side.
struct Buffer {
    void* data = nullptr;
    size_t count = 0;
    comm_dtype_t dtype = COMM_UINT8;
};

// One block for each rank, packed in rank order.
struct Blocks {
    Buffer all;
    std::vector<size_t> counts;
};

// What one Work does: calls of libcomm, on buffers that it keeps alive. A contiguous tensor is its own buffer; any
// other, and a list of tensors, is copied into a new one before the calls, or out of it after them.
class Operation {
public:
    using Call = std::function<comm_status_t(comm_t comm, void* stream)>;

    // Refuses a tensor that is not dense, or not on the device of the others.
    void admit(const at::Tensor& tensor);

    Buffer input(const at::Tensor& tensor);
    // An input that shares memory with the call's `output` is copied, unless it starts `in_place` bytes after that one.
    Buffer input(const at::Tensor& tensor, const at::Tensor& output, std::optional<int64_t> in_place = std::nullopt);
    Buffer output(const at::Tensor& tensor);
    Buffer in_place(const at::Tensor& tensor);
    Blocks inputs(at::TensorList tensors);
    Blocks outputs(at::TensorList tensors);

    // Whether libcomm would read `input` from memory that it writes for `output`, other than as `in_place` allows.
    [[nodiscard]] static bool clash(const at::Tensor& input, const at::Tensor& output, std::optional<int64_t> in_place);

    void call(Call call) { calls_.push_back(std::move(call)); }
    // A step for after the calls, if they succeed.
    void then(std::function<void()> step) { steps_.push_back(std::move(step)); }
    // The value of the Work.
    void set_results(std::vector<at::Tensor> results) { results_ = std::move(results); }
    void append(Operation later);

    // Within a group. Stops at the first call that is refused.
    [[nodiscard]] comm_status_t submit(comm_t comm, void* stream) const;
    void finish() const;
    void cancel() { steps_.clear(); }
    // Drops all but the results.
    void release();

    [[nodiscard]] bool empty() const { return calls_.empty(); }
    [[nodiscard]] at::Device device() const { return device_.value_or(at::kCPU); }
    [[nodiscard]] size_t bytes() const { return bytes_; }
    [[nodiscard]] const std::vector<at::Storage>& held() const { return held_; }
    [[nodiscard]] const std::vector<at::Tensor>& results() const { return results_; }

private:
    void settle_on(at::Device device);
    Buffer hold(const at::Tensor& plain);
    void copy_out(const at::Tensor& from, const at::Tensor& to);
    // A new buffer, and its part for each tensor.
    std::pair<Blocks, std::vector<at::Tensor>> pack(at::TensorList tensors);

    std::optional<at::Device> device_;
    std::vector<at::Storage> held_;  // not tensors, which `set_` or `.data =` may give other memory
    size_t bytes_ = 0;
    std::vector<Call> calls_;
    std::vector<std::function<void()>> steps_;
    std::vector<at::Tensor> results_;
};

}  // namespace comm_torch
