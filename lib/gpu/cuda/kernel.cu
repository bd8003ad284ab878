// The library's one kernel, and all of it that only a GPU can run.
#include <cuda/atomic>

#include "lib/gpu/kernel/lane.hpp"

namespace comm::gpu::kernel {

using gpu_kernels::Packets;

struct GpuBlock {
    static constexpr uint32_t threads = 512;
    static constexpr uint32_t warp = 32;
    // A trip across PCIe takes as long as a few turns, and a call that the GPUs run alone seldom needs one.
    static constexpr uint32_t turns_between_reports = 32;

    // The grid.
    __device__ uint32_t index() const { return blockIdx.x; }
    __device__ uint32_t count() const { return gridDim.x; }
    __device__ unsigned char* reach(uint64_t address, size_t) const {
        return reinterpret_cast<unsigned char*>(address);
    }

    // The block's threads. Says whether `work(item)` is true of any item.
    template <class Work>
    __device__ __forceinline__ bool any(uint32_t items, Work work) const {
        __syncthreads();
        bool found = false;
#pragma unroll 1
        for (uint32_t item = threadIdx.x; item < items; item += threads) found |= work(item);
        return __syncthreads_or(found) != 0;
    }
    template <class Work>
    __device__ __forceinline__ void each(uint32_t items, Work work) const {
        any(items, [&](uint32_t item) { return work(item), false; });
    }
    template <class Work>
    __device__ __forceinline__ void one(Work work) const {
        each(1, [&](uint32_t) { work(); });
    }
    // The same with many threads for each item: all of them, or with `side_by_side` some whole warps.
    template <class Work>
    __device__ __forceinline__ bool shared_out(uint32_t items, bool side_by_side, Work work) const {
        const uint32_t team = side_by_side && items > 1 ? max(threads / warp / items, 1U) * warp : threads;
        const uint32_t teams = threads / team;
        __syncthreads();
        bool found = false;
#pragma unroll 1
        for (uint32_t item = threadIdx.x / team; item < items && threadIdx.x < teams * team; item += teams) {
            found |= work(item, Share{threadIdx.x % team, team});
        }
        return __syncthreads_or(found) != 0;
    }

    // Plain accesses.
    template <class T>
    static __device__ __forceinline__ T load(const T& from) {
        return from;
    }
    template <class T>
    static __device__ __forceinline__ void store(T& to, T value) {
        to = value;
    }
    static __device__ __forceinline__ Pack load(const Pack& from) {
        return arithmetic::reinterpret<Pack>(*reinterpret_cast<const uint4*>(&from));
    }
    static __device__ __forceinline__ void store(Pack& to, Pack value) {
        *reinterpret_cast<uint4*>(&to) = arithmetic::reinterpret<uint4>(value);
    }

    // Atomic ones that order nothing. Those of a vector are atomic word by word.
    static __device__ __forceinline__ uint64_t read(const uint64_t& word) {
        return atomic<Scope::system>(word).load(cuda::memory_order_relaxed);
    }
    static __device__ __forceinline__ void write(uint64_t& word, uint64_t value) {
        atomic<Scope::system>(word).store(value, cuda::memory_order_relaxed);
    }
    static __device__ __forceinline__ Packets read(const Packets& from) {
        Packets value;
        asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];"
                     : "=l"(value.words[0]), "=l"(value.words[1])
                     : "l"(&from)
                     : "memory");
        return value;
    }
    static __device__ __forceinline__ void write(Packets& to, Packets value) {
        asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(&to), "l"(value.words[0]), "l"(value.words[1])
                     : "memory");
    }

    // Fences.
    template <Scope scope>
    static __device__ __forceinline__ uint64_t acquire(const uint64_t& word) {
        return atomic<scope>(word).load(cuda::memory_order_acquire);
    }
    template <Scope scope>
    static __device__ __forceinline__ void release(uint64_t& word, uint64_t value) {
        atomic<scope>(word).store(value, cuda::memory_order_release);
    }
    // Adds one and returns the sum, with a release and an acquire among the GPU's lanes.
    static __device__ __forceinline__ uint64_t count_in(uint64_t& word) {
        return atomic<Scope::gpu>(word).fetch_add(1, cuda::memory_order_acq_rel) + 1;
    }
    // Orders a store before a later load.
    static __device__ __forceinline__ void fence() {
        cuda::atomic_thread_fence(cuda::memory_order_seq_cst, cuda::thread_scope_system);
    }

private:
    template <Scope scope>
    using Atomic =
        cuda::atomic_ref<uint64_t, scope == Scope::gpu ? cuda::thread_scope_device : cuda::thread_scope_system>;

    template <Scope scope>
    static __device__ __forceinline__ Atomic<scope> atomic(const uint64_t& word) {
        return Atomic<scope>(const_cast<uint64_t&>(word));
    }
};

extern "C" __global__ void __launch_bounds__(GpuBlock::threads, 1)
    comm_kernel(const __grid_constant__ KernelArguments arguments) {
    extern __shared__ Pack shared_memory[];
    const GpuBlock block;
    BlockRunner runner(block, *reinterpret_cast<BlockState*>(shared_memory), arguments);
    while (runner.take_turn() != Turn::over) {
    }
}

}  // namespace comm::gpu::kernel
