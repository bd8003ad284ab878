#pragma once

#include <array>
#include <bit>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lib/base/bytes.hpp"
#include "lib/base/error.hpp"

namespace comm::gpu {

// Pinned memory for the programs that are too long for a kernel's parameter. Any thread may give a block back, since
// that does not call CUDA.
class ProgramHeap {
    struct Return {
        ProgramHeap* heap;
        unsigned size_class;
        void operator()(std::byte* start) const noexcept { heap->give_back(start, size_class); }
    };

public:
    using Block = std::unique_ptr<std::byte, Return>;

    // `allocate` gives memory that lasts as long as the heap.
    explicit ProgramHeap(std::function<std::byte*(size_t bytes)> allocate) : allocate_(std::move(allocate)) {
        grow(least_chunk);
    }

    // For one thread at a time.
    Block copy_of(Bytes program) {
        const auto size_class = static_cast<unsigned>(std::bit_width(std::max(program.size(), kib) - 1));
        const size_t bytes = size_t{1} << size_class;
        std::byte* start = take(size_class);
        if (start == nullptr) {
            while (chunks_[chunk_].size() - used_ < bytes) {
                if (chunk_ + 1 == chunks_.size()) grow(std::max(bytes, 2 * chunks_.back().size()));
                ++chunk_;
                used_ = 0;
            }
            start = &chunks_[chunk_][std::exchange(used_, used_ + bytes)];
        }
        copy_bytes({start, bytes}, program);
        return {start, Return{this, size_class}};
    }

    // After a failure, a kernel may read its program although the launch has been given up.
    void stop_reuse() noexcept {
        const std::scoped_lock lock(mutex_);
        reuses_ = false;
    }
    // Once no block is out.
    void reset() {
        free_ = {};
        chunk_ = used_ = 0;
        reuses_ = true;
    }

private:
    static constexpr size_t least_chunk = 4 * mib;

    void grow(size_t bytes) { chunks_.emplace_back(allocate_(bytes), bytes); }

    std::byte* take(unsigned size_class) {
        const std::scoped_lock lock(mutex_);
        std::vector<std::byte*>& blocks = free_.at(size_class);
        if (blocks.empty()) return nullptr;
        std::byte* const start = blocks.back();
        blocks.pop_back();
        return start;
    }
    void give_back(std::byte* start, unsigned size_class) noexcept {
        const std::scoped_lock lock(mutex_);
        if (reuses_) if_memory_allows([&] { free_[size_class].push_back(start); });
    }

    std::function<std::byte*(size_t)> allocate_;
    std::vector<MutableBytes> chunks_;
    size_t chunk_ = 0;
    size_t used_ = 0;  // of that chunk

    std::mutex mutex_;
    std::array<std::vector<std::byte*>, 33> free_;
    bool reuses_ = true;
};

}  // namespace comm::gpu
