#pragma once

#include <memory>
#include <vector>

#include "lib/base/bytes.hpp"

namespace comm::rdma {

// Cuts registered memory into buffers of one size.
class BufferPool {
    struct Return {
        BufferPool* pool;
        void operator()(std::byte* start) const { pool->free_.push_back(start); }
    };

public:
    // Goes back when it is destroyed.
    using Buffer = std::unique_ptr<std::byte, Return>;

    BufferPool(MutableBytes memory, size_t size) : count_(memory.size() / size) {
        free_.reserve(count_);
        for (size_t index = count_; index-- > 0;) free_.push_back(memory.subspan(index * size).data());
    }
    BufferPool(const BufferPool&) = delete;
    BufferPool& operator=(const BufferPool&) = delete;

    [[nodiscard]] size_t count() const { return count_; }
    [[nodiscard]] size_t available() const { return free_.size(); }
    // The last quarter is kept for those who hold none, so that a peer which stands still cannot take all.
    [[nodiscard]] bool plentiful() const { return free_.size() > count_ / 4; }

    // One must be available. It is the one that came back last, and so the likeliest to be in cache.
    Buffer take() {
        Buffer buffer = adopt(free_.back());
        free_.pop_back();
        return buffer;
    }
    // Takes charge again of a buffer that was released to a device.
    Buffer adopt(std::byte* start) { return {start, Return{this}}; }

private:
    size_t count_;
    std::vector<std::byte*> free_;
};

using Buffer = BufferPool::Buffer;

}  // namespace comm::rdma
