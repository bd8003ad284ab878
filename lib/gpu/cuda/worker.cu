// The library's one kernel, and all of it that only a GPU can run.
#include <cuda/atomic>

#include "lib/gpu/cuda/worker_block.hpp"

namespace comm::gpu {

// Flags have the system's scope, since the host, network cards and other GPUs touch the data that they guard. With the
// barriers, one thread's acquire or release covers its whole block.
struct GpuBlock {
    using Flag = cuda::atomic_ref<uint64_t, cuda::thread_scope_system>;

    __device__ size_t index() const { return blockIdx.x; }
    __device__ size_t count() const { return gridDim.x; }
    __device__ size_t threads() const { return blockDim.x; }
    __device__ unsigned char* reach(uint64_t address, size_t) const {
        return reinterpret_cast<unsigned char*>(address);
    }

    template <class Work>
    __device__ void every_thread(Work work) const {
        work(threadIdx.x);
        __syncthreads();
    }
    // The first barrier waits for threads that still read what `work` will change.
    template <class Work>
    __device__ void one_thread(Work work) const {
        __syncthreads();
        if (threadIdx.x == 0) work();
        __syncthreads();
    }

    static __device__ uint64_t acquire(uint64_t& word) { return Flag(word).load(cuda::memory_order_acquire); }
    static __device__ void release(uint64_t& word, uint64_t value) {
        Flag(word).store(value, cuda::memory_order_release);
    }
    static __device__ uint64_t increment(uint64_t& word) {
        return Flag(word).fetch_add(1, cuda::memory_order_acq_rel) + 1;
    }
};

extern "C" __global__ void __launch_bounds__(512, 1)
    comm_worker(const __grid_constant__ KernelArguments all_arguments) {
    __shared__ BlockState state;
    const GpuBlock block;
    WorkerBlock worker(block, state, all_arguments.at[blockIdx.y]);
    worker.enter();
    for (Turn turn = Turn::idle; turn != Turn::over; turn = worker.take_turn()) {
        if (turn == Turn::idle) __nanosleep(200);
    }
}

}  // namespace comm::gpu
