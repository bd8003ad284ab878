// The collectives that run on a copy of their input.
#include <array>
#include <memory>
#include <span>

#include "tests/api/helpers.hpp"

namespace {

using harness::Rank;

constexpr size_t ranks = 3;

// 0, 1, 2 and so on, each times `factor`. On even ranks they are in the pool, where peers read them in place.
std::shared_ptr<int64_t> numbers(const Rank& self, size_t count, int64_t factor = 1) {
    const size_t bytes = (count + 1) * sizeof(int64_t);
    const bool pooled = self.rank % 2 == 0;
    void* memory = pooled ? nullptr : operator new(bytes);
    if (pooled) REQUIRE_OK(comm_mem_alloc(bytes, COMM_HOST, &memory));
    auto* const values = static_cast<int64_t*>(memory);
    for (size_t index = 0; index < count; ++index) values[index] = factor * static_cast<int64_t>(index);
    return {values, [pooled](void* made) { pooled ? static_cast<void>(comm_mem_free(made)) : operator delete(made); }};
}

bool counts_up(std::span<const int64_t> values, size_t first, int64_t factor) {
    return std::ranges::all_of(values, [&](int64_t value) { return value == factor * static_cast<int64_t>(first++); });
}

}  // namespace

TEST_CASE("each rank's input is multiplied by its own weight, and left as it was") {
    run_on_shm_and_tcp({ranks}, [](Rank& self) {
        constexpr std::array<int64_t, ranks> weights{1, -20, int64_t{1} << 40};
        constexpr int64_t total = weights[0] + weights[1] + weights[2];
        const int64_t weight = weights.at(static_cast<size_t>(self.rank));
        for (const size_t block : {0U, 1U, 683U, 70'001U}) {
            const size_t count = block * ranks;
            const size_t mine = block * static_cast<size_t>(self.rank);
            const auto in = numbers(self, count);
            const auto out = numbers(self, count);
            int64_t* const send = in.get();
            int64_t* const recv = out.get();
            REQUIRE_OK(comm_reduce_weighted(send, recv, count, COMM_INT64, &weight, 1, self.comm, nullptr));
            CHECK(counts_up({recv, count}, 0, self.rank == 1 ? total : 1));
            REQUIRE_OK(comm_allreduce_weighted(send, recv, count, COMM_INT64, &weight, self.comm, nullptr));
            CHECK(counts_up({recv, count}, 0, total));
            REQUIRE_OK(comm_reduce_scatter_weighted(send, recv, block, COMM_INT64, &weight, self.comm, nullptr));
            CHECK(counts_up({recv, block}, mine, total));
            CHECK(counts_up({send, count}, 0, 1));
            REQUIRE_OK(comm_reduce_scatter_weighted(send, send + mine, block, COMM_INT64, &weight, self.comm, nullptr));
            CHECK(counts_up({send + mine, block}, mine, total));
        }
    });
}

TEST_CASE("a weight is read at once, even in a group, and may not be null") {
    harness::run({2}, [](Rank& self) {
        float value = 1;
        float weight = 0.25F;
        REQUIRE_ERROR(comm_allreduce_weighted(&value, &value, 1, COMM_FLOAT32, nullptr, self.comm, nullptr),
                      COMM_ERR_ARGUMENT, "weight");
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_allreduce_weighted(&value, &value, 1, COMM_FLOAT32, &weight, self.comm, nullptr));
        weight = 100;
        REQUIRE_OK(comm_group_end(nullptr));
        CHECK(value == 0.5F);
    });
}

TEST_CASE("a rank that is alone applies its weight too") {
    harness::run({1}, [](Rank& self) {
        const double weight = 1.5;
        double value = 8;
        REQUIRE_OK(comm_allreduce_weighted(&value, &value, 1, COMM_FLOAT64, &weight, self.comm, nullptr));
        REQUIRE_OK(comm_reduce_weighted(&value, &value, 1, COMM_FLOAT64, &weight, 0, self.comm, nullptr));
        REQUIRE_OK(comm_reduce_scatter_weighted(&value, &value, 1, COMM_FLOAT64, &weight, self.comm, nullptr));
        CHECK(value == 27);
    });
}

TEST_CASE("an alltoall in place matches a plain one") {
    run_on_shm_and_tcp({ranks}, [](Rank& self) {
        for (const size_t block : {0U, 1U, 70'001U}) {
            const auto in = numbers(self, block * ranks, self.rank + 1);
            const auto out = numbers(self, block * ranks, self.rank + 1);
            int64_t* const recv = out.get();
            REQUIRE_OK(self.rank == 2 ? comm_alltoall(in.get(), recv, block, COMM_INT64, self.comm, nullptr)
                                      : comm_alltoall_in_place(recv, block, COMM_INT64, self.comm, nullptr));
            for (size_t peer = 0; peer < ranks; ++peer) {
                CHECK(counts_up({recv + (peer * block), block}, block * static_cast<size_t>(self.rank),
                                static_cast<int64_t>(peer) + 1));
            }
        }
    });
}
