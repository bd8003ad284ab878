#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace comm::perf {

enum class Memory { host, pool };

// Page-aligned memory of the chosen kind.
class Buffer {
public:
    Buffer(Memory memory, size_t bytes);

    [[nodiscard]] std::span<std::byte> bytes() const { return {start_.get(), size_}; }

private:
    std::unique_ptr<std::byte, void (*)(void*)> start_{nullptr, nullptr};
    size_t size_;
};

}  // namespace comm::perf
