#include "tests/gpu/threads.hpp"

namespace gpu {
namespace {

// Each of the calls feeds the next, so that the last result depends on them all.
void check_chain(const ThreadRank& self, size_t count, bool captured) {
    const auto size = static_cast<size_t>(self.size);
    const Array first = self.allocate(counting(size * count, self.rank));
    const Array second = self.allocate(Numbers(size * count));
    const auto calls = [&] {
        comm_t comm = self.comm;
        REQUIRE_OK(first.sum(comm, self.stream));
        REQUIRE_OK(comm_reduce_scatter(first.data, second.data, count, COMM_INT32, COMM_MAX, comm, self.stream));
        REQUIRE_OK(comm_allgather(second.data, first.data, count, COMM_INT32, comm, self.stream));
        REQUIRE_OK(comm_alltoall(first.data, second.data, count, COMM_INT32, comm, self.stream));
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_send(second.data, size * count, COMM_INT32, (self.rank + 1) % self.size, 0, comm, self.stream));
        REQUIRE_OK(comm_recv(first.data, size * count, COMM_INT32, (self.rank + self.size - 1) % self.size, 0, comm,
                             self.stream));
        REQUIRE_OK(comm_group_end(nullptr));
        REQUIRE_OK(comm_broadcast(first.data, second.data, size * count, COMM_INT32, 0, comm, self.stream));
    };
    if (captured) {
        const Graph graph(self.stream, calls);
        self.all.arrive_and_wait();
        graph.launch(self.stream);
    } else {
        calls();
    }
    REQUIRE_CUDA(cuStreamSynchronize, self.stream);
    self.all.arrive_and_wait();
    // The last rank's block of the sum, once for each rank.
    Numbers expected(size * count);
    for (size_t i = 0; i < expected.size(); ++i)
        expected[i] =
            self.size * static_cast<int32_t>((size - 1) * count + i % count) + self.size * (self.size - 1) / 2;
    REQUIRE((second.read(self.stream) == expected));
}

TEST_CASE("ranks that are threads on one GPU are right, eagerly and from graphs") {
    for (const int size : on_hardware() ? std::vector{2, 3, 4, 5, 6, 7, 8} : std::vector{2, 8}) {
        run_threads(size, [](const ThreadRank& self) {
            for (int peer = 0; peer < self.size; ++peer)
                CHECK(tier(self.comm, peer) == (peer == self.rank ? "self" : "ipc"));
            for (const size_t count : {size_t{1}, size_t{1001}, on_hardware() ? 2 * mebi + 3 : 5003}) {
                for (const bool captured : {false, true}) check_chain(self, count, captured);
            }
        });
    }
}

}  // namespace
}  // namespace gpu
