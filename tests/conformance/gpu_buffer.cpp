#include "tests/conformance/gpu_buffer.hpp"

#include <cstring>
#include <vector>

#include "tests/gpu/cuda.hpp"
#include "tests/harness/ranks.hpp"

namespace conformance {
namespace {

// The suite's calls take the legacy stream, and these copies are ordered on it too.
class GpuBuffer : public Buffer {
public:
    GpuBuffer(Memory memory, size_t bytes) : memory_(memory) {
        if (memory == Memory::device_pool) {
            CUdevice device = 0;
            REQUIRE_CUDA(cuCtxGetDevice, &device);
            REQUIRE_OK(comm_mem_alloc(bytes, device, &address_));
        } else if (memory == Memory::pinned) {
            REQUIRE_CUDA(cuMemHostAlloc, &address_, bytes, 0);
        } else {
            address_ = cuda::allocate(bytes);
        }
        if (memory == Memory::device_registered) REQUIRE_OK(comm_mem_register(address_, bytes));
    }

    ~GpuBuffer() override {
        if (memory_ == Memory::device_registered) CHECK(comm_mem_deregister(address_) == COMM_OK);
        if (memory_ == Memory::device_pool) {
            CHECK(comm_mem_free(address_) == COMM_OK);
        } else if (memory_ == Memory::pinned) {
            CHECK(CUDA(cuMemFreeHost)(address_) == CUDA_SUCCESS);
        } else {
            CHECK(CUDA(cuMemFree)(cuda::address_of(address_)) == CUDA_SUCCESS);
        }
    }

    [[nodiscard]] std::byte* address() const override { return static_cast<std::byte*>(address_); }
    void write(size_t offset, std::span<const std::byte> bytes) override {
        if (memory_ == Memory::pinned) {
            std::memcpy(address() + offset, bytes.data(), bytes.size());
        } else {
            REQUIRE_CUDA(cuMemcpyHtoD, cuda::address_of(address() + offset), bytes.data(), bytes.size());
        }
    }
    std::span<const std::byte> read(size_t offset, size_t bytes) override {
        if (memory_ == Memory::pinned) {
            REQUIRE_CUDA(cuStreamSynchronize, nullptr);
            return {address() + offset, bytes};
        }
        copy_.resize(bytes);
        if (bytes > 0) REQUIRE_CUDA(cuMemcpyDtoH, copy_.data(), cuda::address_of(address() + offset), bytes);
        return copy_;
    }

private:
    Memory memory_;
    void* address_ = nullptr;
    std::vector<std::byte> copy_;
};

}  // namespace

void use_gpu(int rank) { cuda::use_gpu(rank); }

void replay(int times, const std::function<void(void* stream)>& submit) {
    static CUstream stream = cuda::make_stream();
    const cuda::Graph graph(stream, [&] { submit(stream); });
    while (times-- > 0) graph.launch(nullptr);
}

void await_replays() { REQUIRE_CUDA(cuStreamSynchronize, nullptr); }

std::unique_ptr<Buffer> allocate_with_cuda(Memory memory, size_t bytes) {
    return std::make_unique<GpuBuffer>(memory, bytes);
}

}  // namespace conformance
