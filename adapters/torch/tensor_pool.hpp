// Tensors in libcomm's pool.
#pragma once

#include <ATen/core/Tensor.h>
#include <unistd.h>

#include <list>
#include <memory>
#include <mutex>
#include <unordered_set>

namespace comm_torch {

// Bytes that go back to the pool with their last tensor.
at::Tensor pool_bytes(size_t bytes, at::Device device);

// Pool memory on the host, for PyTorch's own buffers. FSDP asks for the same sizes at every step, and a new buffer must
// be committed here and mapped or registered for each peer, so freed ones are kept. Its tensors may outlive it.
class TensorPool : public std::enable_shared_from_this<TensorPool> {
public:
    at::Tensor allocate(int64_t count, at::TensorOptions options);
    // Frees the idle buffers, and keeps no more.
    void close();

private:
    struct Free {
        void operator()(void* memory) const;
    };
    struct Buffer {
        std::unique_ptr<void, Free> memory;
        size_t bytes;
        bool recurs;  // its size was asked for before, unlike that of the buckets which DDP drops after its first step
    };

    Buffer take(size_t bytes);
    void give_back(Buffer buffer);

    pid_t owner_ = getpid();  // a forked child shares the memory, so it must not use it again
    std::mutex mutex_;
    bool closed_ = false;
    std::unordered_set<size_t> sizes_seen_;
    std::list<Buffer> idle_;  // the latest first
    size_t idle_bytes_ = 0;   // at most twice `most_in_use_`
    size_t in_use_ = 0;
    size_t most_in_use_ = 0;
};

}  // namespace comm_torch
