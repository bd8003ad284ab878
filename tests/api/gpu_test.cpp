#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/support.hpp"

namespace gpu {
namespace {

using harness::Rank;

TEST_CASE("starts are ordered on their stream, read a weight on the GPU anew, and outlast their recording") {
    harness::run(job(3), [](Rank& self) {
        constexpr size_t count = 3000;
        const Array values(Numbers(3 * count, 1));
        const Array weight(Numbers{1});
        const Array share{Numbers(count)};
        CUstream stream = make_stream();
        comm_persistent_t calls = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(weight.sum(self.comm, stream));
        REQUIRE_OK(values.sum(self.comm, stream));
        REQUIRE_OK(
            comm_reduce_scatter_weighted(values.data, share.data, count, COMM_INT32, weight.data, self.comm, stream));
        REQUIRE_OK(comm_group_end_persistent(&calls));

        Gate gate(stream);
        REQUIRE_OK(comm_start(calls, nullptr));
        REQUIRE_OK(comm_start(calls, nullptr));
        REQUIRE_OK(comm_persistent_free(calls));
        CHECK(CUDA(cuStreamQuery)(stream) == CUDA_ERROR_NOT_READY);
        gate.open();
        CHECK((share.read(stream) == Numbers(count, 3 * 9 * 9)));
    });
}

TEST_CASE("a start may be captured into a graph, which outlives the recording") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(10, 1));
        CUstream stream = make_stream();
        comm_persistent_t sum = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(array.sum(self.comm, stream));
        REQUIRE_OK(comm_group_end_persistent(&sum));
        const Graph graph(stream, [&] { REQUIRE_OK(comm_start(sum, nullptr)); });
        REQUIRE_OK(comm_start(sum, nullptr));
        REQUIRE_OK(comm_persistent_free(sum));
        graph.launch(stream);
        CHECK((array.read(stream) == Numbers(10, 4)));
    });
}

TEST_CASE("what only the host can do is refused on a stream, and the communicator goes on") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(4, 1));
        void* const data = array.data;
        CUstream stream = make_stream();
        const comm_reduction_t how{4, [](void*, const void*, void*, size_t) { return 1; }, nullptr, 1};
        REQUIRE_ERROR(comm_allreduce_custom(data, data, 4, &how, self.comm, stream), COMM_ERR_UNSUPPORTED, "function");
        REQUIRE_ERROR(comm_recv_with(data, 4, COMM_INT32, COMM_ANY_SOURCE, 0, 0, nullptr, self.comm, stream),
                      COMM_ERR_UNSUPPORTED, "comm_recv_with");
        REQUIRE_OK(comm_broadcast(data, data, 1, COMM_COMPLEX128, 0, self.comm, stream));
        REQUIRE_OK(comm_scan(data, data, 4, COMM_INT32, COMM_SUM, self.comm, stream));
        CHECK((array.read(stream) == Numbers(4, self.rank + 1)));
    });
}

TEST_CASE("destroy reports the failure of a call that was only queued on its stream") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(10, 1));
        if (self.rank == 0) REQUIRE_OK(array.sum(self.comm, make_stream()));
        self.barrier();
        if (self.rank == 1) return REQUIRE_OK(comm_abort(self.comm));
        REQUIRE_ERROR(comm_destroy(self.comm), COMM_ERR_ABORTED, "rank 1");
        self.comm = nullptr;
    });
}

TEST_CASE("the child of a process that uses a GPU is refused it, and keeps the host") {
    harness::run(job(1), [](Rank&) {
        const Array pooled(Numbers(10, 1), true);
        const pid_t child = fork();
        if (child == 0) {
            void* memory = nullptr;
            comm_t own = nullptr;
            const bool right = comm_mem_alloc(1, 0, &memory) == COMM_ERR_UNSUPPORTED &&
                               comm_init(&own, nullptr) == COMM_OK && comm_get_device(own) == COMM_HOST &&
                               pooled.sum(own, nullptr) == COMM_ERR_ARGUMENT && comm_mem_free(pooled.data) == COMM_OK;
            _exit(right ? 0 : 1);
        }
        int status = 0;
        REQUIRE(waitpid(child, &status, 0) == child);
        CHECK(status == 0);
        CHECK((pooled.read() == Numbers(10, 1)));
    });
}

}  // namespace
}  // namespace gpu
