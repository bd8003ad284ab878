// No failure leaves a stream blocked, or an output that could pass for a result.
#include <csignal>
#include <utility>

#include "tests/gpu/support.hpp"
#include "tests/join/folder.hpp"

namespace gpu {
namespace {

using harness::Rank;

TEST_CASE("a killed rank releases every survivor's stream, and is named") {
    harness::Job three = job(3);
    three.victims = {2};
    harness::run(three, [](Rank& self) {
        const Array array(Numbers(mebi, 1));
        CUstream stream = make_stream();
        for (int call = 0; call < 3 && self.rank != 2; ++call) REQUIRE_OK(array.sum(self.comm, stream));
        self.barrier();
        if (self.rank == 2) REQUIRE(raise(SIGKILL) == 0);
        REQUIRE_CUDA(cuStreamSynchronize, stream);
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_PEER_LOST, "rank 2");
        CHECK((array.read(stream) == Numbers(mebi, -1)));
        const Array later(Numbers(10, 1));
        REQUIRE_ERROR(later.sum(self.comm, stream), COMM_ERR_PEER_LOST, "rank 2");
        CHECK((later.read(stream) == Numbers(10, -1)));
    });
}

TEST_CASE("an abort from another thread releases the stream, and the survivors go on after a shrink") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(100'000, 1));
        CUstream stream = make_stream();
        if (self.rank == 0) {
            REQUIRE_OK(array.sum(self.comm, stream));
            auto aborted = std::async([&] { return comm_abort(self.comm); });
            REQUIRE_CUDA(cuStreamSynchronize, stream);
            REQUIRE(aborted.get() == COMM_OK);
        }
        await([&] { return comm_async_error(self.comm) == COMM_ERR_ABORTED; });
        comm_t survivors = nullptr;
        REQUIRE_OK(comm_shrink(self.comm, &survivors, nullptr));
        CHECK(comm_get_parent_completed(survivors) == 0);
        const Array fresh(Numbers(100'000, 1));
        REQUIRE_OK(fresh.sum(survivors, stream));
        CHECK((fresh.read(stream) == Numbers(100'000, 2)));
        REQUIRE_OK(comm_destroy(survivors));
    });
}

TEST_CASE("calls that differ release the streams") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(100 + static_cast<size_t>(self.rank), 1));
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(array.sum(self.comm, nullptr));
        REQUIRE_OK(comm_group_end(&request));
        REQUIRE_CUDA(cuStreamSynchronize, nullptr);
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_MISMATCH, "call #1 differs");
        REQUIRE_ERROR(comm_wait(request), COMM_ERR_MISMATCH, "call #1 differs");
        REQUIRE_OK(comm_request_free(request));
    });
}

TEST_CASE("lengths that only a pair knows are compared, and a failure fills only what the call would have written") {
    harness::run(job(2), [](Rank& self) {
        const Array in(Numbers(100, 1));
        const Array out(Numbers(100, 7));
        const std::array<size_t, 2> sent{self.rank == 0 ? 10U : 20U, 10};
        const std::array<size_t, 2> wanted{10, 10};
        const std::array<size_t, 2> offsets{0, 50};
        static_cast<void>(comm_alltoallv(in.data, sent.data(), nullptr, out.data, wanted.data(), offsets.data(),
                                         COMM_INT32, self.comm, nullptr));
        await([&] { return comm_async_error(self.comm) != COMM_OK; });
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_MISMATCH, "sends 80 bytes to rank 0", "which expects 40");
        if (self.rank == 1) return;
        Numbers expected(100, 7);
        for (const ptrdiff_t start : {0, 50}) std::fill_n(expected.begin() + start, 10, -1);
        CHECK((out.read() == expected));
    });
}

TEST_CASE("a message of another length, or one that never comes, is named") {
    for (const bool comes : {true, false}) {
        harness::run(job(2), [comes](Rank& self) {
            const Array array(Numbers(50'000, 1));
            if (!comes) REQUIRE_OK(comm_set_timeout(self.comm, 0.4));
            if (self.rank == 0 && comes)
                static_cast<void>(comm_send(array.data, 40'000, COMM_INT32, 1, 3, self.comm, nullptr));
            if (self.rank == 1)
                static_cast<void>(comm_recv(array.data, array.count, COMM_INT32, 0, 3, self.comm, nullptr));
            await([&] { return comm_async_error(self.comm) != COMM_OK; });
            REQUIRE_ERROR(comm_async_error(self.comm), comes ? COMM_ERR_MISMATCH : COMM_ERR_TIMEOUT, "with tag 3",
                          comes ? "sent 160000 bytes" : "has not made the matching call");
            CHECK((array.read() == Numbers(array.count, self.rank == 1 ? -1 : 1)));
        });
    }
}

TEST_CASE("a failed call on a stream fills its output in host memory too") {
    harness::run(job(2), [](Rank& self) {
        Numbers pageable(100 + static_cast<size_t>(self.rank), 1);
        CUstream stream = make_stream();
        if (self.rank == 1) self.barrier();
        static_cast<void>(
            comm_allreduce(pageable.data(), pageable.data(), pageable.size(), COMM_INT32, COMM_SUM, self.comm, stream));
        if (self.rank == 0) await([&] { return counters(self.comm, 1).bytes_sent > 0; });
        if (self.rank == 0) self.barrier();
        REQUIRE_CUDA(cuStreamSynchronize, stream);
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_MISMATCH, "call #1 differs");
        if (self.rank == 0) CHECK((pageable == Numbers(100, -1)));
    });
}

TEST_CASE("a failure leaves an input that lies in its final place") {
    harness::run(job(3), [](Rank& self) {
        const Array weights(Numbers(10, 1));
        const Array shards(Numbers(3, 1));
        if (self.rank == 1) {
            REQUIRE_OK(comm_broadcast(weights.data, weights.data, 10, COMM_INT32, 1, self.comm, nullptr));
            REQUIRE_OK(
                comm_allgather(static_cast<int32_t*>(shards.data) + 1, shards.data, 1, COMM_INT32, self.comm, nullptr));
        }
        self.barrier();
        if (self.rank != 1) return REQUIRE_OK(comm_abort(self.comm));
        CHECK((weights.read() == Numbers(10, 1)));
        CHECK((shards.read() == Numbers{-1, 1, -1}));
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_ABORTED, "aborted");
    });
}

TEST_CASE("a revoke frees a thread that is blocked in a launch" * ONLY_ON_STANDIN) {
    harness::run(job(2, {{"COMM_HOLD_STREAMS", "1"}, {"COMM_TIMEOUT", "none"}}), [](Rank& self) {
        const Array array(Numbers(10, 1));
        CUstream stream = make_stream();
        const Graph graph(stream, [&] { REQUIRE_OK(array.sum(self.comm, stream)); });
        if (self.rank == 0) {
            const std::jthread watchdog([&] {
                await([] { return standin_calls("cuLaunchKernel") > 1024; });
                std::this_thread::sleep_for(std::chrono::milliseconds(100));
                REQUIRE_OK(comm_revoke(self.comm));
            });
            comm_status_t status = COMM_OK;
            while (status == COMM_OK) status = array.sum(self.comm, stream);
            CHECK(status == COMM_ERR_ABORTED);
        }
        self.barrier();
    });
}

TEST_CASE("a shrink that names its ranks does not wait for a stream that is held") {
    harness::run(job(2, {{"COMM_HOLD_STREAMS", "1"}}), [](Rank& self) {
        const Array array(Numbers(10, 1));
        if (self.rank == 0) REQUIRE_OK(array.sum(self.comm, nullptr));
        self.barrier();
        if (self.rank == 1) return REQUIRE_OK(comm_abort(self.comm));
        const int excluded = 1;
        comm_t alone = nullptr;
        await([&] { return comm_async_error(self.comm) != COMM_OK; });
        REQUIRE_OK(comm_shrink_excluding(self.comm, &excluded, 1, &alone, nullptr));
        CHECK((array.read() == Numbers(10, -1)));
        REQUIRE_OK(comm_destroy(alone));
    });
}

TEST_CASE("a communicator with GPUs grows, and the newcomer's buffers count") {
    const growing::Folder folder;
    harness::run(job(3, {{"COMM_JOB_FILE", folder.file()}}), [](Rank& self) {
        comm_t part = nullptr;
        comm_t grown = nullptr;
        REQUIRE_OK(comm_split(self.comm, self.rank < 2 ? 0 : COMM_NO_COLOR, 0, &part, nullptr));
        REQUIRE_OK(self.rank < 2 ? comm_grow(part, 1, &grown, nullptr) : comm_join(&grown, nullptr));
        CHECK(comm_get_device(grown) == comm_get_device(self.comm));
        const Array array(Numbers(10, 1));
        REQUIRE_OK(array.sum(grown, nullptr));
        CHECK((array.read() == Numbers(10, 3)));
        REQUIRE_OK(comm_destroy(grown));
        REQUIRE_OK(comm_destroy(part));
    });
}

TEST_CASE("with COMM_HOLD_STREAMS a failed call holds its stream until its own rank aborts") {
    harness::run(job(2, {{"COMM_HOLD_STREAMS", "1"}}), [](Rank& self) {
        const Array array(Numbers(1000, 1));
        CUstream stream = make_stream();
        if (self.rank == 0) REQUIRE_OK(array.sum(self.comm, stream));
        self.barrier();
        if (self.rank == 1) return REQUIRE_OK(comm_abort(self.comm));
        await([&] { return comm_async_error(self.comm) != COMM_OK; });
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        CHECK(CUDA(cuStreamQuery)(stream) == CUDA_ERROR_NOT_READY);
        REQUIRE_OK(comm_abort(self.comm));
        CHECK((array.read(nullptr) == Numbers(1000, -1)));
        REQUIRE_CUDA(cuStreamSynchronize, stream);
    });
}

TEST_CASE("once an abort has returned no kernel writes, not even one that its stream reaches later") {
    harness::run(job(2), [](Rank& self) {
        const std::array arrays{Array(Numbers(mebi, 1)), Array(Numbers(10, 1))};
        CUstream stream = make_stream();
        if (self.rank == 0) {
            REQUIRE_OK(arrays[0].sum(self.comm, stream));
            Gate gate(stream);
            REQUIRE_OK(arrays[1].sum(self.comm, stream));
            REQUIRE_OK(comm_abort(self.comm));
            CHECK((arrays[0].read(nullptr) == Numbers(mebi, -1)));
            gate.open();
            CHECK((arrays[1].read(stream) == Numbers(10, 1)));
        }
        await([&] { return comm_async_error(self.comm) != COMM_OK; });
    });
}

TEST_CASE("calls that kernels have finished count as completed in a shrink") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(10, 1));
        CUstream stream = make_stream();
        for (int call = 0; call < 20; ++call) REQUIRE_OK(array.sum(self.comm, stream));
        REQUIRE_CUDA(cuStreamSynchronize, stream);
        self.barrier();
        comm_t survivors = nullptr;
        REQUIRE_OK(comm_shrink(self.comm, &survivors, nullptr));
        CHECK(comm_get_parent_completed(survivors) == 20);
        REQUIRE_OK(comm_destroy(survivors));
    });
}

TEST_CASE("a stream that never reaches a call times out, and destroy does not wait for it") {
    harness::run(job(1), [](Rank& self) {
        REQUIRE_OK(comm_set_timeout(self.comm, 0.2));
        const Array array(Numbers(10, 1));
        CUstream stream = make_stream();
        Gate gate(stream);
        static_cast<void>(array.sum(self.comm, stream));
        await([&] { return comm_async_error(self.comm) != COMM_OK; });
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_TIMEOUT, "its stream has not reached allreduce");
        comm_destroy(std::exchange(self.comm, nullptr));
        gate.open();
        REQUIRE_CUDA(cuStreamSynchronize, stream);
    });
}

TEST_CASE("time for which the process was stopped does not count towards a wait for its stream") {
    harness::run(job(2), [](Rank& self) {
        comm_t alone = nullptr;
        REQUIRE_OK(comm_split(self.comm, self.rank, 0, &alone, nullptr));
        if (self.rank == 1) {
            self.barrier();
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
            REQUIRE(kill(self.pid_of(0), SIGSTOP) == 0);
            std::this_thread::sleep_for(std::chrono::seconds(2));
            REQUIRE(kill(self.pid_of(0), SIGCONT) == 0);
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
            self.barrier();
        } else {
            REQUIRE_OK(comm_set_timeout(alone, 1.5));
            const Array array(Numbers(10, 1));
            CUstream stream = make_stream();
            Gate gate(stream);
            REQUIRE_OK(array.sum(alone, stream));
            self.barrier();
            self.barrier();
            gate.open();
            REQUIRE_CUDA(cuStreamSynchronize, stream);
            REQUIRE_OK(comm_async_error(alone));
        }
        REQUIRE_OK(comm_destroy(alone));
    });
}

TEST_CASE("a GPU that stops in a call is named" * ONLY_ON_STANDIN) {
    harness::run(job(1), [](Rank& self) {
        const Array from(Numbers(10, 1));
        const Array to(Numbers(10, 0));
        int32_t on_host = 0;
        standin_allow_commands(0);
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_allgather(from.data, to.data, 10, COMM_INT32, self.comm, nullptr));
        REQUIRE_OK(comm_allreduce(&on_host, &on_host, 1, COMM_INT32, COMM_SUM, self.comm, CU_STREAM_LEGACY));
        REQUIRE_OK(comm_group_end(nullptr));
        await([&] { return std::string_view(comm_get_algorithm(self.comm)) == "one_shot"; });
        REQUIRE_OK(comm_set_timeout(self.comm, 0.2));
        await([&] { return comm_async_error(self.comm) != COMM_OK; });
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_TIMEOUT, "GPU 0 has moved nothing");
    });
}

TEST_CASE("a call that one rank cannot queue fails on all" * ONLY_ON_STANDIN) {
    for (const char* const function : {"cuStreamWaitEvent", "cuLaunchKernel"}) {
        harness::run(job(2), [function](Rank& self) {
            const Array array(Numbers(10, 1));
            if (self.rank == 0) REQUIRE_OK(array.sum(self.comm, nullptr));
            self.barrier();
            if (self.rank == 1) {
                standin_fail(function);
                REQUIRE_ERROR(array.sum(self.comm, nullptr), COMM_ERR_DEVICE, function);
            }
            REQUIRE_CUDA(cuStreamSynchronize, nullptr);
            REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_DEVICE, "rank 1", function, "CUDA_ERROR_UNKNOWN");
        });
    }
}

TEST_CASE("a GPU that one rank cannot set up fails init on all" * ONLY_ON_STANDIN) {
    for (const char* const function :
         {"cuModuleLoadData", "cuMemHostAlloc", "cuMemAlloc", "cuEventCreate", "cuLaunchKernel"}) {
        harness::run_processes(job(2), [function](harness::Process& self) {
            if (self.rank == 1) standin_fail(function);
            comm_t comm = nullptr;
            const comm_bootstrap_t bootstrap = self.bootstrap();
            REQUIRE_ERROR(comm_init_custom(&comm, &bootstrap, nullptr), COMM_ERR_DEVICE, function);
            if (self.rank == 0) CHECK(std::string_view(comm_last_error()).starts_with("rank 1"));
        });
    }
}

TEST_CASE("a probe that failed leaves nothing behind for the next communicator" * ONLY_ON_STANDIN) {
    for (const char* const function : {"cuLaunchKernel", "cuEventQuery"}) {
        harness::run_processes(job(1), [function](harness::Process&) {
            standin_fail(function);
            REQUIRE_ERROR(comm_probe_device_tier(0, "staged", nullptr), COMM_ERR_DEVICE, function);
            standin_fail(nullptr);
            REQUIRE_CUDA(cuCtxSynchronize);
            const long allocations = standin_calls("cuMemAlloc");
            comm_t comm = nullptr;
            REQUIRE_OK(comm_init(&comm, nullptr));
            CHECK(standin_calls("cuMemAlloc") == allocations);
            const Array from(counting(10, 1));
            const Array to(Numbers(10, 0));
            REQUIRE_OK(comm_allgather(from.data, to.data, 10, COMM_INT32, comm, nullptr));
            CHECK((to.read() == counting(10, 1)));
            REQUIRE_OK(comm_destroy(comm));
        });
    }
}

TEST_CASE("a communicator's memory goes to the next, even after an abort" * ONLY_ON_STANDIN) {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(100'000, 1));
        long allocations = 0;
        // An arena is free only once the peer has found its own kernels ended, which may be at its next split.
        for (int round = 0; round < 6; ++round) {
            comm_t part = nullptr;
            REQUIRE_OK(comm_split(self.comm, 0, 0, &part, nullptr));
            if (round == 0) allocations = standin_calls("cuMemAlloc");
            REQUIRE_OK(array.sum(part, nullptr));
            CHECK((array.read() == Numbers(100'000, 2 << round)));
            self.barrier();
            REQUIRE_OK(comm_abort(part));
            comm_destroy(part);
            REQUIRE_CUDA(cuCtxSynchronize);
            self.barrier();
        }
        CHECK(standin_calls("cuMemAlloc") <= allocations + 4);  // those of one more communicator
    });
}

TEST_CASE("nothing from before a reset of the GPU is used after it") {
    harness::run_processes(job(1), [](harness::Process&) {
        for (int round = 0; round < 2; ++round) {
            comm_t comm = nullptr;
            REQUIRE_OK(comm_init(&comm, nullptr));
            const Array from(counting(10, round), true);
            const Array to(Numbers(10, 0));
            CUstream stream = make_stream();
            Gate gate(stream);
            REQUIRE_OK(comm_allgather(from.data, to.data, 10, COMM_INT32, comm, stream));
            REQUIRE_OK(comm_mem_free(from.data));  // which the next allocation would give back to CUDA
            gate.open();
            CHECK((to.read(stream) == counting(10, round)));
            REQUIRE_OK(comm_destroy(comm));
            REQUIRE_CUDA(cuDevicePrimaryCtxReset, 0);
            cuda::use_gpu(0);
        }
    });
}

}  // namespace
}  // namespace gpu
