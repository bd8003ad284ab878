#include <array>
#include <numeric>
#include <span>
#include <utility>

#include "tests/api/helpers.hpp"

using harness::Rank;

namespace {

using Numbers = std::vector<int32_t>;

comm_persistent_t record(const std::function<void()>& calls) {
    comm_persistent_t persistent = nullptr;
    REQUIRE_OK(comm_group_start());
    calls();
    REQUIRE_OK(comm_group_end_persistent(&persistent));
    return persistent;
}

comm_persistent_t record_sum(std::span<int32_t> values, comm_t comm) {
    return record([&] {
        REQUIRE_OK(comm_allreduce(values.data(), values.data(), values.size(), COMM_INT32, COMM_SUM, comm, nullptr));
    });
}

comm_request_t start(comm_persistent_t persistent) {
    comm_request_t request = nullptr;
    REQUIRE_OK(comm_start(persistent, &request));
    return request;
}

// One call of each kind. The arrays of counts and the weight end with the function, so a recording must copy them.
std::vector<std::function<comm_status_t()>> every_call(const Rank& self, size_t length, Numbers& in, Numbers& out) {
    constexpr comm_dtype_t type = COMM_INT32;
    int32_t* const send = in.data();
    int32_t* const recv = out.data();
    comm_t comm = self.comm;
    const auto rank = static_cast<size_t>(self.rank);
    const auto uneven = [length](size_t shift) {
        std::array counts{length, size_t{0}, length / 2};
        std::ranges::rotate(counts, counts.begin() + shift);
        return counts;
    };
    const auto weight = [rank] { return std::make_unique<int32_t>(rank + 2); };
    return {
        [=] { return comm_barrier(comm); },
        [=] { return comm_allreduce(send, recv, length, type, COMM_SUM, comm, nullptr); },
        [=] { return comm_allreduce(recv, recv, length, type, COMM_BXOR, comm, nullptr); },
        [=] { return comm_reduce(send, recv, length, type, COMM_MAX, 1, comm, nullptr); },
        [=] { return comm_reduce_scatter(send, recv, length, type, COMM_SUM, comm, nullptr); },
        [=] { return comm_broadcast(send, recv, length, type, 2, comm, nullptr); },
        [=] { return comm_gather(send, recv, length, type, 0, comm, nullptr); },
        [=] { return comm_scatter(send, recv, length, type, 1, comm, nullptr); },
        [=] { return comm_allgather(send, recv, length, type, comm, nullptr); },
        [=] { return comm_alltoall(send, recv, length, type, comm, nullptr); },
        [=] { return comm_alltoall_in_place(recv, length, type, comm, nullptr); },
        [=] { return comm_allgatherv(send, recv, uneven(0).data(), nullptr, type, comm, nullptr); },
        [=] { return comm_reduce_scatterv(send, uneven(1).data(), nullptr, recv, type, COMM_SUM, comm, nullptr); },
        [=] {
            return comm_alltoallv(send, uneven(rank).data(), nullptr, recv, uneven(rank).data(), nullptr, type, comm,
                                  nullptr);
        },
        [=] { return comm_allreduce_weighted(send, recv, length, type, weight().get(), comm, nullptr); },
        [=] { return comm_reduce_weighted(send, recv, length, type, weight().get(), 0, comm, nullptr); },
        [=] { return comm_reduce_scatter_weighted(send, recv, length, type, weight().get(), comm, nullptr); },
        [=] {
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(comm_send(send, length, type, static_cast<int>(rank + 1) % 3, 7, comm, nullptr));
            REQUIRE_OK(comm_recv(recv, length, type, static_cast<int>(rank + 2) % 3, 7, comm, nullptr));
            return comm_group_end(nullptr);
        },
    };
}

}  // namespace

TEST_CASE("every start of every call gives what the plain call gives, and matches it on other ranks") {
    run_on_shm_and_tcp({3}, [](Rank& self) {
        for (const size_t length : {size_t{2}, size_t{100'000}}) {
            Numbers in(3 * length);
            Numbers out(3 * length);
            Numbers ascending(3 * length + 100);
            std::iota(ascending.begin(), ascending.end(), 1000 * self.rank);
            for (size_t nth = 0; const auto& call : every_call(self, length, in, out)) {
                INFO("call ", nth, " of ", length);
                ++nth;
                comm_persistent_t persistent = record([&] { REQUIRE_OK(call()); });
                for (int round = 0; round < 3; ++round) {
                    const auto fill = [&] {
                        std::copy_n(ascending.begin() + round, in.size(), in.begin());
                        std::copy_n(ascending.begin() + 99 - 7 * round, out.size(), out.begin());
                    };
                    fill();
                    REQUIRE_OK(call());
                    const Numbers expected = out;
                    fill();
                    const int way = (round + self.rank) % 3;
                    if (way == 0) REQUIRE_OK(comm_start(persistent, nullptr));
                    if (way == 1) finish(start(persistent));
                    if (way == 2) REQUIRE_OK(call());
                    REQUIRE((out == expected));
                }
                REQUIRE_OK(comm_persistent_free(persistent));
            }
        }
    });
}

TEST_CASE("recording involves no other rank") {
    harness::run({2}, [](Rank& self) {
        Numbers values{5};
        if (self.rank == 0) REQUIRE_OK(comm_persistent_free(record_sum(values, self.comm)));
        require_usable(self.comm);
        CHECK(values == Numbers{5});
    });
}

TEST_CASE("starts may overlap, and outlast their recording and their pool buffers") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        constexpr size_t length = 50'000;
        void* memory = nullptr;
        REQUIRE_OK(comm_mem_alloc(length * sizeof(int32_t), COMM_HOST, &memory));
        const std::span values(static_cast<int32_t*>(memory), length);
        std::ranges::fill(values, 1);
        comm_persistent_t sum = record_sum(values, self.comm);
        if (self.rank == 0) {
            REQUIRE_OK(comm_mem_free(memory));
            const std::array requests{start(sum), start(sum), start(sum)};
            REQUIRE_OK(comm_persistent_free(sum));
            REQUIRE_OK(comm_mem_alloc(values.size_bytes(), COMM_HOST, &memory));
            std::ranges::fill(std::span(static_cast<int32_t*>(memory), length), 100);
            self.barrier();
            for (comm_request_t request : requests) finish(request);
        } else {
            self.barrier();
            for (int i = 0; i < 3; ++i) REQUIRE_OK(comm_start(sum, nullptr));
            CHECK(std::ranges::count(values, 8) == length);
            REQUIRE_OK(comm_persistent_free(sum));
        }
        REQUIRE_OK(comm_mem_free(memory));
    });
}

TEST_CASE("a request that is kept stays done, whatever later starts do") {
    harness::run({1}, [](Rank& self) {
        comm_persistent_t receive =
            record([&] { REQUIRE_OK(comm_recv(nullptr, 0, COMM_INT32, 0, 0, self.comm, nullptr)); });
        std::vector<comm_request_t> kept;
        for (int round = 0; round < 30; ++round) {
            comm_request_t request = start(receive);
            int done = 1;
            REQUIRE_OK(comm_test(request, &done));
            CHECK(done == 0);
            for (comm_request_t earlier : kept) REQUIRE_OK(comm_wait(earlier));
            REQUIRE_OK(comm_send(nullptr, 0, COMM_INT32, 0, 0, self.comm, nullptr));
            REQUIRE_OK(comm_wait(request));
            if (round % 3 == 0) kept.push_back(std::exchange(request, nullptr));
            REQUIRE_OK(comm_request_free(request));
        }
        REQUIRE_OK(comm_persistent_free(receive));
        for (comm_request_t request : kept) finish(request);
    });
}

TEST_CASE("a blocking start beside a call in flight leaves the recording whole") {
    harness::run({2}, [](Rank& self) {
        Numbers gathered(3);
        const Numbers own(2, self.rank + 1);
        const std::array<size_t, 2> counts{1, 2};
        comm_persistent_t gather = record([&] {
            REQUIRE_OK(
                comm_allgatherv(own.data(), gathered.data(), counts.data(), nullptr, COMM_INT32, self.comm, nullptr));
        });
        comm_persistent_t receive =
            record([&] { REQUIRE_OK(comm_recv(nullptr, 0, COMM_INT32, self.rank, 0, self.comm, nullptr)); });
        comm_request_t standing = start(receive);
        for (int i = 0; i < 3; ++i) {
            std::ranges::fill(gathered, 0);
            REQUIRE_OK(comm_start(gather, nullptr));
            CHECK(gathered == Numbers{1, 2, 2});
        }
        REQUIRE_OK(comm_send(nullptr, 0, COMM_INT32, self.rank, 0, self.comm, nullptr));
        finish(standing);
        REQUIRE_OK(comm_persistent_free(gather));
        REQUIRE_OK(comm_persistent_free(receive));
    });
}

TEST_CASE("recordings and starts nest in groups and in each other") {
    harness::run({2}, [](Rank& self) {
        Numbers values{1};
        int32_t plain = 1;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_allreduce(&plain, &plain, 1, COMM_INT32, COMM_SUM, self.comm, nullptr));
        comm_persistent_t once = record_sum(values, self.comm);
        REQUIRE_OK(comm_start(once, nullptr));
        comm_request_t request = start(once);
        REQUIRE_ERROR(comm_wait(request), COMM_ERR_ARGUMENT, "has not ended");
        CHECK(values == Numbers{1});
        REQUIRE_OK(comm_group_end(nullptr));
        finish(request);
        CHECK(plain == 2);
        CHECK(values == Numbers{4});

        comm_persistent_t twice = record([&] {
            REQUIRE_OK(comm_start(once, nullptr));
            request = start(once);
        });
        REQUIRE_ERROR(comm_wait(request), COMM_ERR_ARGUMENT, "was recorded");
        REQUIRE_OK(comm_request_free(request));
        REQUIRE_OK(comm_persistent_free(once));
        REQUIRE_OK(comm_start(twice, nullptr));
        CHECK(values == Numbers{16});
        REQUIRE_OK(comm_persistent_free(twice));

        comm_persistent_t nothing = record([] {});
        REQUIRE_OK(comm_start(nothing, nullptr));
        finish(start(nothing));
        REQUIRE_OK(comm_persistent_free(nothing));
    });
}

TEST_CASE("a group with a refused call is not recorded, and takes no place in the sequence") {
    harness::run({2}, [](Rank& self) {
        comm_persistent_t persistent = nullptr;
        REQUIRE_ERROR(comm_group_end_persistent(&persistent), COMM_ERR_ARGUMENT, "comm_group_start");
        REQUIRE_ERROR(comm_start(nullptr, nullptr), COMM_ERR_ARGUMENT, "persistent is NULL");
        REQUIRE_OK(comm_persistent_free(nullptr));
        const std::array<std::function<comm_status_t()>, 4> refused{
            [&] { return comm_allreduce(nullptr, nullptr, 1, COMM_INT32, COMM_SUM, self.comm, nullptr); },
            [&] { return comm_send(nullptr, 0, COMM_INT32, 2, 0, self.comm, nullptr); },
            [] { return comm_barrier(nullptr); }, [] { return comm_start(nullptr, nullptr); }};
        const auto refuse_all = [&] {
            for (const auto& call : refused) {
                REQUIRE_OK(comm_group_start());
                REQUIRE_OK(comm_barrier(self.comm));
                REQUIRE_ERROR(call(), COMM_ERR_ARGUMENT);
                REQUIRE_ERROR(comm_group_end_persistent(nullptr), COMM_ERR_ARGUMENT, "persistent is NULL");
                REQUIRE_ERROR(comm_group_end_persistent(&persistent), COMM_ERR_ARGUMENT, "was refused");
                CHECK(persistent == nullptr);
            }
        };
        if (self.rank == 0) {
            refuse_all();
            comm_persistent_t around = record(refuse_all);
            REQUIRE_OK(comm_start(around, nullptr));
            REQUIRE_OK(comm_persistent_free(around));
        }
        require_usable(self.comm);
    });
}

TEST_CASE("a start on a destroyed communicator is refused, and ranks that went ahead get a mismatch") {
    harness::run({2}, [](Rank& self) {
        comm_t part = nullptr;
        REQUIRE_OK(comm_split(self.comm, self.rank, 0, &part, nullptr));
        Numbers alone{1};
        Numbers together{1};
        comm_persistent_t on_part = record_sum(alone, part);
        comm_persistent_t on_world = record_sum(together, self.comm);
        comm_persistent_t on_both = record([&] {
            REQUIRE_OK(comm_start(on_part, nullptr));
            REQUIRE_OK(comm_start(on_world, nullptr));
        });
        REQUIRE_OK(comm_start(on_both, nullptr));
        CHECK(together == Numbers{2});
        REQUIRE_OK(comm_destroy(part));
        REQUIRE_OK(comm_split(self.comm, self.rank, 0, &part, nullptr));  // which may have the same address
        REQUIRE_ERROR(comm_start(on_part, nullptr), COMM_ERR_ARGUMENT, "allreduce", "destroyed");
        REQUIRE_OK(comm_destroy(part));

        self.barrier();
        if (self.rank == 0) REQUIRE_ERROR(comm_start(on_both, nullptr), COMM_ERR_ARGUMENT, "destroyed");
        REQUIRE_ERROR(comm_start(on_world, nullptr), COMM_ERR_MISMATCH);
        REQUIRE_ERROR(comm_start(on_world, nullptr), COMM_ERR_MISMATCH);
        for (comm_persistent_t one : {on_part, on_world, on_both}) REQUIRE_OK(comm_persistent_free(one));
    });
}
