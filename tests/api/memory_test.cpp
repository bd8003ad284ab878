#include <array>
#include <span>

#include "tests/api/helpers.hpp"

using harness::Process;
using harness::Rank;

namespace {

constexpr size_t count = 1 << 20;

std::span<int32_t> from_pool(int32_t value) {
    void* memory = nullptr;
    REQUIRE_OK(comm_mem_alloc(count * sizeof value, COMM_HOST, &memory));
    const std::span values(static_cast<int32_t*>(memory), count);
    std::ranges::fill(values, value);
    return values;
}

bool all_are(std::span<const int32_t> values, int32_t value) {
    return std::ranges::count(values, value) == std::ssize(values);
}

comm_counters_t totals(const Rank& self) {
    comm_counters_t total{};
    for (int peer = 0; peer < self.size; ++peer) {
        comm_counters_t counters{};
        counters.size = sizeof counters;
        REQUIRE_OK(comm_get_counters(self.comm, peer, &counters));
        total.bytes_received += counters.bytes_received;
        total.bytes_copied += counters.bytes_copied;
    }
    return total;
}

}  // namespace

TEST_CASE("a double or foreign free is refused") {
    harness::run_processes({1}, [](Process&) {
        std::vector<int32_t> own(count);
        const auto pooled = from_pool(1);
        REQUIRE_ERROR(comm_mem_free(own.data()), COMM_ERR_ARGUMENT, "pointer");
        REQUIRE_ERROR(comm_mem_free(&pooled[1]), COMM_ERR_ARGUMENT, "pointer");
        REQUIRE_ERROR(comm_mem_deregister(pooled.data()), COMM_ERR_ARGUMENT, "pointer");
        CHECK(all_are(pooled, 1));
        REQUIRE_OK(comm_mem_free(pooled.data()));
        REQUIRE_ERROR(comm_mem_free(pooled.data()), COMM_ERR_ARGUMENT, "pointer");

        REQUIRE_OK(comm_mem_register(own.data(), count));
        REQUIRE_ERROR(comm_mem_free(own.data()), COMM_ERR_ARGUMENT, "pointer");
        REQUIRE_OK(comm_mem_deregister(own.data()));
        REQUIRE_ERROR(comm_mem_deregister(own.data()), COMM_ERR_ARGUMENT, "pointer");

        void* memory = nullptr;
        REQUIRE_ERROR(comm_mem_alloc(SIZE_MAX, COMM_HOST, &memory), COMM_ERR_ARGUMENT, "bytes");
        REQUIRE_ERROR(comm_mem_alloc(1, COMM_HOST, nullptr), COMM_ERR_ARGUMENT, "pointer");
        REQUIRE_ERROR(comm_mem_register(nullptr, 1), COMM_ERR_ARGUMENT, "pointer");
    });
}

TEST_CASE("an allocation that the host cannot hold is an error, not a kill later on") {
    void* memory = nullptr;
    REQUIRE_ERROR(comm_mem_alloc(COMM_MAX_BYTES, COMM_HOST, &memory), COMM_ERR_SYSTEM, "bytes of memory");
    CHECK(memory == nullptr);
}

TEST_CASE("a buffer that is freed in flight lasts until its call is done") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        const auto values = from_pool(self.rank + 1);
        if (self.rank == 0) {
            comm_request_t request = start_sum(values.data(), count, self.comm);
            REQUIRE_OK(comm_mem_free(values.data()));
            const auto successor = from_pool(100);
            self.barrier();
            finish(request);
            CHECK(all_are(successor, 100));
            REQUIRE_OK(comm_mem_free(successor.data()));
        } else {
            self.barrier();
            finish(start_sum(values.data(), count, self.comm));
            CHECK(all_are(values, 3));
            REQUIRE_OK(comm_mem_free(values.data()));
        }
    });
}

TEST_CASE("an allreduce of pool buffers on shared memory copies nothing through frames") {
    for (const int size : {2, 3}) {
        harness::run({size, {{"COMM_TRANSPORTS", "shm"}}}, [&](Rank& self) {
            const auto send = from_pool(1);
            const auto recv = from_pool(0);
            REQUIRE_OK(comm_allreduce(send.data(), recv.data(), count, COMM_INT32, COMM_SUM, self.comm, nullptr));
            REQUIRE_OK(comm_allreduce(recv.data(), recv.data(), count, COMM_INT32, COMM_SUM, self.comm, nullptr));
            CHECK(all_are(recv, size * size));
            CHECK(totals(self).bytes_received >= 2 * recv.size_bytes());
            CHECK(totals(self).bytes_copied == 0);

            require_usable(self.comm, 4096);
            CHECK(totals(self).bytes_copied > 0);
            REQUIRE_OK(comm_mem_free(send.data()));
            REQUIRE_OK(comm_mem_free(recv.data()));
        });
    }
}

TEST_CASE("pool memory outlives its communicators") {
    harness::run_processes({2}, [](Process& self) {
        const auto values = from_pool(1);
        for (const int32_t expected : {2, 4, 8}) {
            comm_t comm = nullptr;
            const comm_bootstrap_t bootstrap = self.bootstrap();
            REQUIRE_OK(comm_init_custom(&comm, &bootstrap, nullptr));
            REQUIRE_OK(comm_allreduce(values.data(), values.data(), count, COMM_INT32, COMM_SUM, comm, nullptr));
            REQUIRE_OK(comm_destroy(comm));
            CHECK(all_are(values, expected));
        }
        REQUIRE_OK(comm_mem_free(values.data()));
    });
}

TEST_CASE("pool memory that a rank inherited gives right results") {
    harness::run_processes({1}, [](Process&) {
        const std::array inherited{from_pool(1), from_pool(2)};
        harness::run({2, {{"COMM_TRANSPORTS", "shm"}}}, [&](Rank& self) {
            const auto sums = from_pool(0);
            const auto own = inherited.at(static_cast<size_t>(self.rank));
            REQUIRE_OK(comm_allreduce(own.data(), sums.data(), count, COMM_INT32, COMM_SUM, self.comm, nullptr));
            CHECK(all_are(sums, 3));
        });
    });
}
