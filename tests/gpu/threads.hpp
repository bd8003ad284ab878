// Ranks as threads of one process on one GPU, where their kernels run side by side.
#pragma once

#include <barrier>

#include "tests/gpu/support.hpp"

namespace gpu {

struct ThreadRank {
    int rank;
    int size;
    comm_t comm;
    CUstream stream;
    std::barrier<>& all;

    // An allocation may wait for any rank's kernel, so none must be waiting for this rank then.
    [[nodiscard]] Array allocate(const Numbers& numbers) const {
        REQUIRE_CUDA(cuStreamSynchronize, stream);
        all.arrive_and_wait();
        const Array array(numbers);
        all.arrive_and_wait();
        return array;
    }
};

inline void run_threads(int size, const std::function<void(const ThreadRank&)>& body) {
    // A module that is loaded lazily waits for running kernels, and streams that share a hardware queue for each other.
    const harness::Environment environment{
        {"CUDA_MODULE_LOADING", "EAGER"}, {"CUDA_DEVICE_MAX_CONNECTIONS", "32"}, {"NCCL_MULTI_RANK_GPU_ENABLE", "1"}};
    harness::run_processes(job(1, environment), [&](harness::Process&) {
        comm_unique_id_t id{};
        REQUIRE_OK(comm_get_unique_id(&id));
        std::barrier all(size);
        std::vector<std::future<void>> ranks;
        for (int rank = 0; rank < size; ++rank) {
            ranks.push_back(std::async(std::launch::async, [&, rank] {
                cuda::use_gpu(0);
                ThreadRank self{rank, size, nullptr, make_stream(), all};
                REQUIRE_OK(comm_init_rank(&self.comm, size, &id, rank, nullptr));
                body(self);
                REQUIRE_OK(comm_destroy(self.comm));
            }));
        }
        for (std::future<void>& rank : ranks) rank.get();
    });
}

}  // namespace gpu
