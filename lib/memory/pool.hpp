#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <shared_mutex>
#include <vector>

#include "lib/memory/region.hpp"

namespace comm {

// The buffers that calls can move without frames: those of comm_mem_alloc and of comm_mem_register.
class Pool {
public:
    // There is one, since buffers outlive communicators. It is never destroyed, since they may outlive main.
    static Pool& of_process();

    std::byte* allocate(size_t bytes);
    // Takes a whole region of GPU memory as one buffer, and returns its start.
    std::byte* adopt(Hold region) { return insert(std::move(region), true); }
    // Says whether it was on a GPU.
    bool free(const void* buffer) { return erase(buffer, true)->on_gpu() != nullptr; }
    void add(Hold callers) { insert(std::move(callers), false); }
    void remove(const void* callers) { erase(callers, false); }

    // A hold on the buffer that contains all of `bytes`, or null if there is none.
    Hold hold(Bytes bytes) { return empty_.load(std::memory_order_acquire) ? nullptr : find(bytes); }

private:
    class Arena;
    struct Entry {
        size_t bytes;
        Hold hold;
        bool allocated;  // or else the caller's
    };

    Hold find(Bytes bytes);
    std::byte* insert(Hold region, bool allocated);
    Hold erase(const void* start, bool allocated);

    std::shared_mutex mutex_;
    std::map<uintptr_t, Entry> entries_;
    std::vector<std::weak_ptr<Arena>> arenas_;
    std::shared_ptr<Arena> newest_;  // kept when empty, or a loop of alloc and free would make and map one each time
    std::atomic<bool> empty_{true};
    unsigned generation_ = fork_generation();
};

}  // namespace comm
