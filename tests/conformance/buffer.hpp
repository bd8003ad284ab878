#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace conformance {

// A trial turns `either` into `device` or `malloc`, for both of its buffers.
enum class Memory { malloc, pool, registered, device, device_pool, device_registered, pinned, either };

// Memory for a call. The suite touches it only through `write` and `read`, so it need not be the host's.
class Buffer {
public:
    Buffer() = default;
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    virtual ~Buffer() = default;

    [[nodiscard]] virtual std::byte* address() const = 0;
    virtual void write(size_t offset, std::span<const std::byte> bytes) = 0;
    // Valid until the next read.
    virtual std::span<const std::byte> read(size_t offset, size_t bytes) = 0;
};

std::unique_ptr<Buffer> allocate(Memory memory, size_t bytes);

}  // namespace conformance
