#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tools/common/gpu.hpp"

namespace comm::perf {

enum class Memory { host, pool, device };

// Page-aligned memory of the chosen kind. Device memory has a twin on the host, in which it is filled and checked.
class Buffer {
public:
    // A run of a buffer.
    struct Part {
        std::span<std::byte> bytes;  // on the host
        std::byte* address;          // for the call
    };

    // `gpu` is null unless the memory is the device's.
    Buffer(Memory memory, size_t bytes, const tools::Gpu* gpu);

    // Until the buffer is freed.
    void register_memory();

    [[nodiscard]] Part part(size_t offset, size_t bytes) const {
        return {{start_.get() + offset, bytes}, (on_gpu_ ? on_gpu_ : start_).get() + offset};
    }

private:
    size_t size_;
    tools::Gpu::Memory start_{nullptr, nullptr};
    tools::Gpu::Memory on_gpu_{nullptr, nullptr};
    tools::Gpu::Memory registered_{nullptr, nullptr};
};

}  // namespace comm::perf
