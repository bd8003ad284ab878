// Calls that are captured into CUDA graphs.
#include <csignal>

#include "tests/gpu/support.hpp"

namespace gpu {
namespace {

using harness::Rank;

harness::Job on_two_hosts(int size) {
    harness::Job spread = job(size, {{"COMM_TRANSPORTS", "shm,tcp"}});
    spread.environment_of = [](int rank) { return harness::Environment{{"COMM_HOST_ID", std::to_string(rank % 2)}}; };
    return spread;
}

TEST_CASE("replays keep their order among calls on other streams and in host memory") {
    for (const harness::Job& ranks : {job(2), on_two_hosts(4)}) {
        harness::run(ranks, [](Rank& self) {
            const Array array(Numbers(50'000, 1));
            const std::array streams{make_stream(), make_stream(), make_stream()};
            REQUIRE_OK(comm_barrier(self.comm));
            const Graph graph(streams[0], [&] { REQUIRE_OK(array.sum(self.comm, streams[0])); });
            CHECK((array.read(streams[0]) == Numbers(array.count, 1)));
            int32_t expected = 1;
            for (int round = 0; round < 4; ++round) {
                // Only one rank's replay has surely begun when it makes the next call.
                Gate gate(streams[1]);
                if (self.rank == round % 2) gate.open();
                graph.launch(streams[1]);
                REQUIRE_OK(array.sum(self.comm, streams[2]));
                graph.launch(streams[0]);
                const std::jthread opener([&] {
                    std::this_thread::sleep_for(std::chrono::milliseconds(10));
                    if (self.rank != round % 2) gate.open();
                });
                int32_t number = 1;
                REQUIRE_OK(comm_allreduce(&number, &number, 1, COMM_INT32, COMM_SUM, self.comm, nullptr));
                CHECK(number == self.size);
                expected *= self.size * self.size * self.size;
            }
            CHECK((array.read(streams[0]) == Numbers(array.count, expected)));
        });
    }
}

TEST_CASE("a graph holds a group of collectives and messages on several streams and communicators") {
    harness::run(job(2), [](Rank& self) {
        comm_t other = nullptr;
        REQUIRE_OK(comm_split(self.comm, 0, 0, &other, nullptr));
        const std::array arrays{Array(Numbers(10, 1)), Array(Numbers(100'000, 1)), Array(counting(20'000, self.rank))};
        const Array got{Numbers(20'000)};
        const std::array streams{make_stream(), make_stream()};
        CUevent fork = nullptr;
        REQUIRE_CUDA(cuEventCreate, &fork, CU_EVENT_DISABLE_TIMING);
        const Graph graph(streams[0], [&] {
            REQUIRE_CUDA(cuEventRecord, fork, streams[0]);
            REQUIRE_CUDA(cuStreamWaitEvent, streams[1], fork, 0);
            REQUIRE_OK(arrays[1].sum(other, streams[1]));
            comm_request_t request = nullptr;
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(arrays[0].sum(self.comm, streams[0]));
            REQUIRE_OK(arrays[1].sum(other, streams[1]));
            REQUIRE_OK(comm_send(arrays[2].data, got.count, COMM_INT32, 1 - self.rank, 0, self.comm, streams[1]));
            REQUIRE_OK(comm_recv(got.data, got.count, COMM_INT32, 1 - self.rank, 0, self.comm, streams[0]));
            REQUIRE_OK(comm_group_end(&request));
            REQUIRE_OK(comm_wait(request));  // it is for the capture
            REQUIRE_OK(comm_request_free(request));
        });
        for (int replays = 0; replays < 3; ++replays) graph.launch(streams[1]);
        REQUIRE_OK(comm_destroy(other));  // which waits for them
        CHECK((arrays[0].read(streams[1]) == Numbers(10, 8)));
        CHECK((arrays[1].read() == Numbers(100'000, 64)));
        CHECK((got.read() == counting(20'000, 1 - self.rank)));
    });
}

TEST_CASE("a plan lives as long as its graph, and no longer" * ONLY_ON_STANDIN) {
    harness::run(job(2), [](Rank& self) {
        const Array pooled(Numbers(1000, 1), true);
        const Array out{Numbers(1000)};
        CUstream stream = make_stream();
        {
            // The program is too long for the kernel's parameter.
            const Graph graph(stream, [&] {
                REQUIRE_OK(comm_group_start());
                for (size_t at = 0; at < 1000; at += 10) {
                    REQUIRE_OK(comm_allreduce(static_cast<int32_t*>(pooled.data) + at,
                                              static_cast<int32_t*>(out.data) + at, 10, COMM_INT32, COMM_SUM, self.comm,
                                              stream));
                }
                REQUIRE_OK(comm_group_end(nullptr));
            });
            REQUIRE_OK(comm_mem_free(pooled.data));
            const Array other(Numbers(600, 1));
            REQUIRE_OK(comm_group_start());
            for (size_t count = 1; count <= other.count; ++count)
                REQUIRE_OK(comm_allreduce(other.data, other.data, count, COMM_INT32, COMM_MAX, self.comm, stream));
            REQUIRE_OK(comm_group_end(nullptr));
            graph.launch(stream);
            CHECK(standin_calls("destroyed user objects") + standin_calls("cuMemFree") == 0);
        }
        CHECK((out.read(stream) == Numbers(1000, 2)));
        // Each look frees a buffer of its own, and those that nothing holds any more.
        long looks = 0;
        await([&] {
            REQUIRE_OK(comm_mem_free(Array(Numbers(1), true).data));
            return standin_calls("cuMemFree") > ++looks;
        });
        await([] { return standin_calls("destroyed user objects") == 1; });
    });
}

TEST_CASE("a replay that fails, or outlives its communicator, fills its output") {
    harness::Job two = job(2);
    two.victims = {1};
    harness::run(two, [](Rank& self) {
        comm_t other = nullptr;
        REQUIRE_OK(comm_split(self.comm, 0, 0, &other, nullptr));
        const std::array arrays{Array(Numbers(1000, 1)), Array(Numbers(1000, 1))};
        CUstream stream = make_stream();
        const Graph orphan(stream, [&] { REQUIRE_OK(arrays[0].sum(other, stream)); });
        REQUIRE_OK(comm_destroy(other));
        orphan.launch(stream);
        CHECK((arrays[0].read(stream) == Numbers(1000, -1)));

        const Graph graph(stream, [&] { REQUIRE_OK(arrays[1].sum(self.comm, stream)); });
        graph.launch(stream);
        CHECK((arrays[1].read(stream) == Numbers(1000, 2)));
        self.barrier();
        if (self.rank == 1) REQUIRE(raise(SIGKILL) == 0);
        graph.launch(stream);
        CHECK((arrays[1].read(stream) == Numbers(1000, -1)));
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_PEER_LOST, "rank 1");
    });
}

TEST_CASE("a replay that its peer never makes times out, and an idle graph does not") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(10, 1));
        CUstream stream = make_stream();
        const Graph graph(stream, [&] { REQUIRE_OK(array.sum(self.comm, stream)); });
        REQUIRE_OK(comm_set_timeout(self.comm, 0.5));
        std::this_thread::sleep_for(std::chrono::milliseconds(700));
        REQUIRE_OK(comm_flush(self.comm));
        self.barrier();
        if (self.rank == 0) graph.launch(stream);
        await([&] { return comm_async_error(self.comm) != COMM_OK; });
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_TIMEOUT, "allreduce #1 timed out", "rank 1");
        REQUIRE_CUDA(cuStreamSynchronize, stream);
    });
}

TEST_CASE("a replay that follows a peer's abort does not fail unheard") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(10, 1));
        CUstream stream = make_stream();
        const Graph graph(stream, [&] { REQUIRE_OK(array.sum(self.comm, stream)); });
        self.barrier();
        if (self.rank == 1) return REQUIRE_OK(comm_abort(self.comm));
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        graph.launch(stream);
        CHECK((array.read(stream) == Numbers(10, -1)));
        REQUIRE_ERROR(comm_flush(self.comm), COMM_ERR_ABORTED, "rank 1");
    });
}

TEST_CASE("a rank that revokes after its last replay does not fail a slower one") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(100'000, 1));
        CUstream stream = make_stream();
        const Graph graph(stream, [&] { REQUIRE_OK(array.sum(self.comm, stream)); });
        graph.launch(stream);
        CHECK((array.read(stream) == Numbers(100'000, 2)));
        if (self.rank == 0) REQUIRE_OK(comm_revoke(self.comm));
        self.barrier();
        if (self.rank == 0) return;
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        REQUIRE_OK(comm_async_error(self.comm));
    });
}

TEST_CASE("the default stream is refused while a blocking one is captured, and nothing is lost") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(10, 1));
        CUstream stream = nullptr;
        REQUIRE_CUDA(cuStreamCreate, &stream, CU_STREAM_DEFAULT);
        const Graph graph(stream, [&] {
            if (self.rank == 0) REQUIRE_ERROR(array.sum(self.comm, nullptr), COMM_ERR_UNSUPPORTED, "CUDA graph");
            void* pooled = nullptr;  // an allocation must not spoil the capture
            REQUIRE_OK(comm_mem_alloc(1, comm_get_device(self.comm), &pooled));
            REQUIRE_OK(array.sum(self.comm, stream));
        });
        graph.launch(stream);
        CHECK((array.read(stream) == Numbers(10, 2)));
    });
}

}  // namespace
}  // namespace gpu
