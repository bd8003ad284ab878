// What the kernel asks of a thread block, done by the host (see lib/gpu/cuda/kernel.cu).
#pragma once

#include <atomic>
#include <cstring>

#include "lib/gpu/kernel/lane.hpp"

namespace gpu {

using comm::gpu::kernel::Scope;
using comm::gpu_kernels::Packets;
using comm::gpu_kernels::Share;

// A barrier is the end of a loop over the block's threads, which go last to first.
struct HostThreads {
    static constexpr uint32_t threads = 3;
    static constexpr uint32_t turns_between_reports = 4;

    [[nodiscard]] uint32_t index() const { return own_index; }
    [[nodiscard]] uint32_t count() const { return block_count; }

    template <class Work>
    static bool any(uint32_t items, Work work) {
        bool found = false;
        while (items > 0) found |= work(--items);
        return found;
    }
    template <class Work>
    static void each(uint32_t items, Work work) {
        while (items > 0) work(--items);
    }
    template <class Work>
    static void one(Work work) {
        work();
    }
    template <class Work>
    static bool shared_out(uint32_t items, bool side_by_side, Work work) {
        const uint32_t team = side_by_side ? 1 : threads;
        return any(items * team, [&](uint32_t index) { return work(index / team, Share{index % team, team}); });
    }

    uint32_t own_index = 0;
    uint32_t block_count = 1;
};

// The processor's own loads and stores, which ThreadSanitizer can follow.
struct HostMemory {
    template <class T>
    static T load(const T& from) {
        T value;
        std::memcpy(&value, &from, sizeof value);
        return value;
    }
    template <class T>
    static void store(T& to, T value) {
        std::memcpy(&to, &value, sizeof value);
    }

    static uint64_t read(const uint64_t& word) { return atomic(word).load(std::memory_order_relaxed); }
    static void write(uint64_t& word, uint64_t value) { atomic(word).store(value, std::memory_order_relaxed); }
    static Packets read(const Packets& from) { return {{read(from.words[0]), read(from.words[1])}}; }
    static void write(Packets& to, Packets value) {
        write(to.words[1], value.words[1]);
        write(to.words[0], value.words[0]);
    }

    template <Scope>
    static uint64_t acquire(const uint64_t& word) {
        return atomic(word).load(std::memory_order_acquire);
    }
    template <Scope>
    static void release(uint64_t& word, uint64_t value) {
        atomic(word).store(value, std::memory_order_release);
    }
    static uint64_t count_in(uint64_t& word) { return atomic(word).fetch_add(1, std::memory_order_acq_rel) + 1; }
    static void fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

private:
    static std::atomic_ref<uint64_t> atomic(const uint64_t& word) {
        return std::atomic_ref(const_cast<uint64_t&>(word));
    }
};

}  // namespace gpu
