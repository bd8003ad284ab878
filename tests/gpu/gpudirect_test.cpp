// The GPUDirect tier through real verbs, in tests/softroce/run with the stand-in preloaded.
#include "tests/gpu/support.hpp"

namespace gpu {
namespace {

using harness::Rank;

constexpr size_t many = mebi / 2 + 5;

harness::Job rdma_job(const char* failing_on_rank_1) {
    harness::Job two = job(2, {{"COMM_TRANSPORTS", "rdma"}});
    two.prepare = [failing_on_rank_1](int rank) {
        cuda::use_gpu(rank);
        if (rank == 1) standin_fail(failing_on_rank_1);
    };
    return two;
}

TEST_CASE("the card reaches GPU frames by dma-buf, and what it writes there is flushed") {
    harness::run(rdma_job(nullptr), [](Rank& self) {
        REQUIRE_OK(comm_probe_device_tier(0, "gpudirect", nullptr));
        CHECK(tier(self.comm, 1 - self.rank) == "gpudirect");
        const long probes = standin_calls("flush");
        swap_and_sum(self, many);
        CHECK(standin_calls("ibv_reg_dmabuf_mr") > 0);
        CHECK(standin_calls("peer_memory") == 0);
        CHECK(standin_calls("flush") >= probes + 4);  // of at least two frames in each call
    });
}

TEST_CASE("pool and registered buffers on the GPU are not copied") {
    harness::run(rdma_job(nullptr), [](Rank& self) {
        // Neither end is on a page boundary, and the last write is short enough to be sent inline.
        const Array array(counting(many + 100, self.rank), self.rank == 0);
        int32_t* const part = static_cast<int32_t*>(array.data) + 100;
        if (self.rank == 1) REQUIRE_OK(comm_mem_register(part, many * sizeof *part));
        const long probes = standin_calls("flush");
        for (const int root : {0, 1})
            REQUIRE_OK(comm_broadcast(part, part, many, COMM_INT32, root, self.comm, nullptr));
        const Numbers all = array.read();
        CHECK((Numbers(all.begin() + 100, all.end()) == counting(many, 100)));
        CHECK(counters(self.comm, 1 - self.rank).bytes_copied < 1000);
        CHECK(standin_calls("flush") > probes);
    });
}

TEST_CASE("without dma-buf the card uses peer memory") {
    for (const char* const function : {"cuMemGetHandleForAddressRange", "ibv_reg_dmabuf_mr"}) {
        harness::run(rdma_job(function), [](Rank& self) {
            CHECK(tier(self.comm, 1 - self.rank) == "gpudirect");
            swap_and_sum(self, many, true);
            CHECK((standin_calls("peer_memory") > 0) == (self.rank == 1));
        });
    }
}

TEST_CASE("a rank whose card cannot reach its GPU stages, while its peer need not") {
    using Failure = std::pair<const char*, const char*>;
    for (const Failure& failure :
         {Failure{"ibv_reg_dmabuf_mr,peer_memory", "nvidia-peermem"}, Failure{"card_reads", "reads wrong bytes"},
          Failure{"flush", "cannot read back from the GPU"}}) {
        harness::run(rdma_job(failure.first), [&](Rank& self) {
            CHECK(tier(self.comm, 1 - self.rank) == (self.rank == 0 ? "gpudirect" : "staged"));
            if (self.rank == 1) require_reason(self.comm, 0, failure.second);
            swap_and_sum(self, many, self.rank == 1);
        });
    }
}

TEST_CASE("one card that cannot reach the GPU leaves GPUDirect to the other") {
    for (const char* const card : {"rxe0", "rxe1"}) {
        harness::run(rdma_job(card), [](Rank& self) {
            CHECK(tier(self.comm, 1 - self.rank) == "gpudirect");
            const long probes = standin_calls("flush");
            swap_and_sum(self, many, true);
            CHECK(standin_calls("flush") > probes);
        });
    }
}

TEST_CASE("ranks whose GPUs are reached by different rails still exchange their data") {
    harness::Job two = rdma_job(nullptr);
    two.prepare = [](int rank) {
        cuda::use_gpu(rank);
        standin_fail(rank == 0 ? "rxe0" : "rxe1");
    };
    harness::run(two, [](Rank& self) { swap_and_sum(self, many, true); });
}

TEST_CASE("a flush that keeps failing breaks the communicator, and releases the streams") {
    harness::run(rdma_job(nullptr), [](Rank& self) {
        const Array array(Numbers(many, 1));
        if (self.rank == 1) standin_fail("flush");
        static_cast<void>(array.sum(self.comm, nullptr));
        REQUIRE_CUDA(cuStreamSynchronize, nullptr);
        await([&] { return comm_async_error(self.comm) != COMM_OK; });
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_PEER_LOST, "cannot read back from the GPU");
    });
}

}  // namespace
}  // namespace gpu
