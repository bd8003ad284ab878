#include "adapters/torch/tensor_pool.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "adapters/torch/errors.hpp"

namespace comm_torch {

at::Tensor pool_bytes(size_t bytes, at::Device device) {
    void* memory = nullptr;
    check(comm_mem_alloc(bytes, device.is_cpu() ? COMM_HOST : device.index(), &memory));
    const auto free = [](void* pointer) { comm_mem_free(pointer); };
    return at::from_blob(memory, {static_cast<int64_t>(bytes)}, free, at::device(device).dtype(at::kByte), device);
}

void TensorPool::Free::operator()(void* memory) const { comm_mem_free(memory); }

at::Tensor TensorPool::allocate(int64_t count, at::TensorOptions options) {
    require(count >= 0, "a tensor cannot have ", count, " elements");
    require(getpid() == owner_, "a forked child cannot allocate from its parent's process group");
    const auto buffer =
        std::make_shared<Buffer>(take(at::detail::computeStorageNbytesContiguous({count}, options.dtype().itemsize())));
    const auto free = [buffer, known = weak_from_this()](void*) {
        if (const auto pool = known.lock(); pool && getpid() == pool->owner_) pool->give_back(std::move(*buffer));
    };
    return at::from_blob(buffer->memory.get(), {count}, free, options);
}

TensorPool::Buffer TensorPool::take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    Buffer buffer{nullptr, bytes, !sizes_seen_.insert(bytes).second};
    if (const auto kept = std::ranges::find(idle_, bytes, &Buffer::bytes); kept != idle_.end()) {
        buffer.memory = std::move(kept->memory);
        idle_.erase(kept);
        idle_bytes_ -= bytes;
    } else {
        void* memory = nullptr;
        check(comm_mem_alloc(bytes, COMM_HOST, &memory));
        buffer.memory.reset(memory);
    }
    in_use_ += bytes;
    most_in_use_ = std::max(most_in_use_, in_use_);
    return buffer;
}

void TensorPool::give_back(Buffer buffer) {
    const std::scoped_lock lock(mutex_);
    in_use_ -= buffer.bytes;
    if (closed_ || !buffer.recurs) return;
    idle_bytes_ += buffer.bytes;
    idle_.push_front(std::move(buffer));
    for (; idle_bytes_ > 2 * most_in_use_; idle_.pop_back()) idle_bytes_ -= idle_.back().bytes;
}

void TensorPool::close() {
    if (getpid() != owner_) return;
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    idle_.clear();
    idle_bytes_ = 0;
}

}  // namespace comm_torch
