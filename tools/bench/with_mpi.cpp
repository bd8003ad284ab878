#include <mpi.h>

#include "library.hpp"

namespace bench {
namespace {

int narrow(size_t count) { return static_cast<int>(count); }

class Mpi final : public Library {
    void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }
    void allreduce(float* data, size_t count) override {
        MPI_Allreduce(MPI_IN_PLACE, data, narrow(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
    void broadcast(float* data, size_t count, int root) override {
        MPI_Bcast(data, narrow(count), MPI_FLOAT, root, MPI_COMM_WORLD);
    }
    void allgather(float* send, float* recv, size_t share) override {
        MPI_Allgather(send, narrow(share), MPI_FLOAT, recv, narrow(share), MPI_FLOAT, MPI_COMM_WORLD);
    }
    void reduce_scatter(float* send, float* recv, size_t share) override {
        MPI_Reduce_scatter_block(send, recv, narrow(share), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
    void alltoall(float* send, float* recv, size_t share) override {
        MPI_Alltoall(send, narrow(share), MPI_FLOAT, recv, narrow(share), MPI_FLOAT, MPI_COMM_WORLD);
    }
};

}  // namespace

std::unique_ptr<Library> open_library(int /*rank*/, int /*ranks*/) { return std::make_unique<Mpi>(); }

}  // namespace bench
