#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#include <mpi.h>

#include <algorithm>
#include <vector>

#include "library.hpp"

namespace bench {
namespace {

class Gloo final : public Library {
public:
    Gloo(int rank, int ranks) : context_(std::make_shared<gloo::rendezvous::Context>(rank, ranks)) {
        const char* const folder = std::getenv("GLOO_STORE");
        if (folder == nullptr) fail("GLOO_STORE must name an empty folder");
        gloo::transport::tcp::attr where;
        where.iface = "lo";
        auto device = gloo::transport::tcp::CreateDevice(where);
        gloo::rendezvous::FileStore store(folder);
        context_->connectFullMesh(store, device);
    }
    ~Gloo() override { MPI_Barrier(MPI_COMM_WORLD); }

private:
    [[nodiscard]] size_t ranks() const { return static_cast<size_t>(context_->size); }

    void barrier() override {
        gloo::BarrierOptions options(context_);
        gloo::barrier(options);
    }
    void allreduce(float* data, size_t count) override {
        gloo::AllreduceOptions options(context_);
        options.setOutput(data, count);
        options.setReduceFunction(static_cast<void (*)(void*, const void*, const void*, size_t)>(gloo::sum<float>));
        gloo::allreduce(options);
    }
    void broadcast(float* data, size_t count, int root) override {
        gloo::BroadcastOptions options(context_);
        options.setOutput(data, count);
        options.setRoot(root);
        gloo::broadcast(options);
    }
    void allgather(float* send, float* recv, size_t share) override {
        gloo::AllgatherOptions options(context_);
        options.setInput(send, share);
        options.setOutput(recv, share * ranks());
        gloo::allgather(options);
    }
    // As PyTorch's Gloo backend does it.
    void reduce_scatter(float* send, float* recv, size_t share) override {
        std::vector<float> all(send, send + share * ranks());
        allreduce(all.data(), all.size());
        std::copy_n(&all[share * static_cast<size_t>(context_->rank)], share, recv);
    }
    void alltoall(float* send, float* recv, size_t share) override {
        gloo::AlltoallOptions options(context_);
        options.setInput(send, share * ranks());
        options.setOutput(recv, share * ranks());
        gloo::alltoall(options);
    }

    std::shared_ptr<gloo::rendezvous::Context> context_;
};

}  // namespace

std::unique_ptr<Library> open_library(int rank, int ranks) { return std::make_unique<Gloo>(rank, ranks); }

}  // namespace bench
