#pragma once

#include <mutex>
#include <vector>

#include "lib/memory/mapping.hpp"
#include "lib/segment/layout.hpp"

namespace comm::segment {

// The memory file that a job's ranks on one host share. Any of them may lengthen it, and each maps what it needs.
// A page is placed on the NUMA node of the rank that first writes it. Any thread may call it.
class File {
public:
    static constexpr size_t extent = 2 * mib;

    static Descriptor create();
    explicit File(Descriptor descriptor);

    [[nodiscard]] const Descriptor& descriptor() const { return descriptor_; }
    // An extent of zeros, which no other rank gets.
    Offset allocate();

    // Throws unless the file has those bytes.
    MutableBytes at(Offset offset, size_t bytes) {
        const size_t within = offset % window_bytes;
        std::byte* const start = offset / window_bytes < most_windows && bytes <= window_bytes - within
                                     ? starts_[offset / window_bytes].load(std::memory_order_acquire)
                                     : nullptr;
        return start != nullptr ? MutableBytes(start + within, bytes) : map(offset, bytes);
    }
    Page& page_at(Offset offset) {
        return *reinterpret_cast<Page*>(at(offset / sizeof(Page) * sizeof(Page), sizeof(Page)).data());
    }

private:
    static constexpr size_t window_bytes = 32 * mib;
    static constexpr size_t most_windows = 4096;

    MutableBytes map(Offset offset, size_t bytes);

    Descriptor descriptor_;
    std::array<std::atomic<std::byte*>, most_windows> starts_{};
    std::mutex mutex_;
    std::vector<Mapping> windows_;
};

}  // namespace comm::segment
