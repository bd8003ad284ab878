#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "lib/memory/region.hpp"

namespace comm {

// The buffers that calls can move without frames: those of comm_mem_alloc and of comm_mem_register.
// A forked child may free those that it inherited, and its calls take them for ordinary memory.
class Pool {
public:
    // There is one, since buffers outlive communicators. It is never destroyed, since they may outlive main.
    static Pool& of_process();

    std::byte* allocate(size_t bytes);
    // Takes a whole region of GPU memory as one buffer, and returns its start.
    std::byte* adopt(const Hold& region) { return insert(region->bytes(), region, true); }
    // Says whether it was GPU memory of this process.
    bool free(const void* buffer);
    void add(const Hold& callers) { insert(callers->bytes(), callers, false); }
    void remove(const void* callers) { erase(callers, false); }

    // A hold on the buffer that contains all of `bytes`, or null if there is none.
    Hold hold(Bytes bytes) { return empty_.load(std::memory_order_acquire) ? nullptr : find(bytes); }

private:
    struct Entry {
        size_t bytes;
        Hold hold;
        bool allocated;  // or else the caller's
    };

    Pool();
    void enter_child();
    Hold find(Bytes bytes);
    std::byte* insert(MutableBytes memory, const Hold& hold, bool allocated);
    Hold erase(const void* start, bool allocated);

    // A change takes both locks and a fork the first, since only a plain mutex can be unlocked in the child.
    std::mutex changing_;
    std::shared_mutex reading_;
    std::map<uintptr_t, Entry> entries_;
    std::vector<Hold> parents_gpu_memory_;  // which a child cannot give back to CUDA
    std::atomic<bool> empty_{true};
    bool forked_ = false;
};

}  // namespace comm
