#include <comm/mpi.h>

#include "library.hpp"

namespace bench {
namespace {

void check(comm_status_t status) {
    if (status != COMM_OK) fail(comm_last_error());
}

class Libcomm final : public Library {
public:
    Libcomm() { check(comm_init_mpi(&comm_, MPI_COMM_WORLD, nullptr)); }
    ~Libcomm() override { check(comm_destroy(comm_)); }

private:
    void barrier() override { check(comm_barrier(comm_)); }
    void allreduce(float* data, size_t count) override {
        check(comm_allreduce(data, data, count, COMM_FLOAT32, COMM_SUM, comm_, nullptr));
    }
    void broadcast(float* data, size_t count, int root) override {
        check(comm_broadcast(data, data, count, COMM_FLOAT32, root, comm_, nullptr));
    }
    void allgather(float* send, float* recv, size_t share) override {
        check(comm_allgather(send, recv, share, COMM_FLOAT32, comm_, nullptr));
    }
    void reduce_scatter(float* send, float* recv, size_t share) override {
        check(comm_reduce_scatter(send, recv, share, COMM_FLOAT32, COMM_SUM, comm_, nullptr));
    }
    void alltoall(float* send, float* recv, size_t share) override {
        check(comm_alltoall(send, recv, share, COMM_FLOAT32, comm_, nullptr));
    }
    Buffer from_pool(size_t count) override {
        void* memory = nullptr;
        check(comm_mem_alloc(count * sizeof(float), COMM_HOST, &memory));
        return {static_cast<float*>(memory), [](void* pooled) { check(comm_mem_free(pooled)); }};
    }

    comm_t comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Library> open_library(int /*rank*/, int /*ranks*/) { return std::make_unique<Libcomm>(); }

}  // namespace bench
