#include <array>
#include <atomic>

#include "tests/api/helpers.hpp"

using harness::Rank;

namespace {

constexpr size_t large = 300'000;

void raise_flag(void* flag, comm_status_t status) {
    CHECK(status == COMM_OK);
    *static_cast<std::atomic<bool>*>(flag) = true;
}

comm_t duplicate(comm_t comm) {
    comm_t copy = nullptr;
    REQUIRE_OK(comm_split(comm, 0, 0, &copy, nullptr));
    return copy;
}

// Each completion submits the next call.
struct Chain {
    comm_t comm;
    int calls_left;
    int32_t value = 1;
    std::atomic<bool> done = false;

    static void extend(void* context, comm_status_t status) {
        auto& chain = *static_cast<Chain*>(context);
        CHECK(status == COMM_OK);
        if (chain.calls_left-- == 0) {
            chain.done = true;
            return;
        }
        comm_request_t request = start_sum(&chain.value, 1, chain.comm);
        CHECK(comm_request_on_done(request, extend, context) == COMM_OK);
        CHECK(comm_request_free(request) == COMM_OK);
    }
};

}  // namespace

TEST_CASE("a request moves on while its caller sleeps") {
    run_on_shm_and_tcp({3}, [](Rank& self) {
        std::vector<int32_t> values(large, 1);
        std::atomic<bool> done = false;
        comm_request_t request = start_sum(values.data(), large, self.comm);
        REQUIRE_OK(comm_request_on_done(request, raise_flag, &done));
        REQUIRE_OK(comm_request_free(request));
        sleep_until([&] { return done.load(); });
        CHECK((values == std::vector<int32_t>(large, 3)));
    });
}

TEST_CASE("a caller runs its group itself until its patience ends, and the group then goes on without it") {
    harness::run({2}, [](Rank& self) {
        int32_t value = 1;
        comm_request_t request = nullptr;
        int done = 0;
        if (self.rank == 1) self.barrier();
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_allreduce(&value, &value, 1, COMM_INT32, COMM_SUM, self.comm, nullptr));
        REQUIRE_ERROR(comm_group_end_here(&request, -1), COMM_ERR_ARGUMENT, "patience");
        REQUIRE_OK(comm_group_end_here(&request, self.rank == 0 ? 0.02 : 600));
        REQUIRE_OK(comm_test(request, &done));
        CHECK(done == self.rank);
        if (self.rank == 0) self.barrier();
        finish(request);
        CHECK(value == 2);
    });
}

TEST_CASE("a thread that ends inside a group fails the request that a nested one gave out") {
    harness::run({1}, [](Rank& self) {
        int32_t value = 1;
        comm_request_t request = nullptr;
        std::thread([&] {
            REQUIRE_OK(comm_group_start());
            request = start_sum(&value, 1, self.comm);
        }).join();
        REQUIRE_ERROR(comm_wait(request), COMM_ERR_ARGUMENT, "ended without comm_group_end");
        REQUIRE_OK(comm_request_free(request));
        require_usable(self.comm);
    });
}

TEST_CASE("a timed wait that runs out is no error, and a late callback runs at once") {
    harness::run({2}, [](Rank& self) {
        int32_t value = 1;
        int done = 1;
        if (self.rank == 1) self.barrier();
        comm_request_t request = start_sum(&value, 1, self.comm);
        if (self.rank == 0) {
            REQUIRE_OK(comm_wait_for(request, 0.02, &done));
            CHECK(done == 0);
            REQUIRE_OK(comm_test(request, &done));
            CHECK(done == 0);
            self.barrier();
        }
        REQUIRE_OK(comm_wait(request));
        CHECK(value == 2);
        std::atomic<bool> called = false;
        REQUIRE_OK(comm_request_on_done(request, raise_flag, &called));
        CHECK(called);
        finish(request);
    });
}

TEST_CASE("a callback may submit calls") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        Chain chain{self.comm, 20};
        Chain::extend(&chain, COMM_OK);
        sleep_until([&] { return chain.done.load(); });
        CHECK(chain.value == 1 << 20);
    });
}

TEST_CASE("destroying a communicator finishes its calls in flight") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        std::vector<int32_t> values(large, 1);
        comm_request_t request = start_sum(values.data(), large, self.comm);
        REQUIRE_OK(comm_destroy(self.comm));
        self.comm = nullptr;
        CHECK((values == std::vector<int32_t>(large, 2)));
        finish(request);
    });
}

TEST_CASE("a group's calls on several communicators progress together, in whatever order they were made") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        const std::array comms{self.comm, duplicate(self.comm)};
        std::array values{std::vector<int32_t>(large, 1), std::vector<int32_t>(large, 10)};
        REQUIRE_OK(comm_group_start());
        for (const int index : {self.rank, 1 - self.rank}) {
            int32_t* data = values.at(static_cast<size_t>(index)).data();
            REQUIRE_OK(
                comm_allreduce(data, data, large, COMM_INT32, COMM_SUM, comms.at(static_cast<size_t>(index)), nullptr));
        }
        REQUIRE_OK(comm_group_end(nullptr));
        CHECK((values == std::array{std::vector<int32_t>(large, 2), std::vector<int32_t>(large, 20)}));
        REQUIRE_OK(comm_destroy(comms[1]));
    });
}

TEST_CASE("several threads use several communicators, while another queries them") {
    run_on_shm_and_tcp({3}, [](Rank& self) {
        const std::array comms{duplicate(self.comm), duplicate(self.comm), duplicate(self.comm)};
        std::atomic<size_t> finished = 0;
        const auto work = [&](comm_t comm) {
            for (size_t round = 0; round < 15; ++round) {
                const size_t count = round % 3 == 0 ? 50'000 : 1 + round;
                void* memory = nullptr;
                REQUIRE_OK(comm_mem_alloc(count * sizeof(int32_t), COMM_HOST, &memory));
                auto* values = static_cast<int32_t*>(memory);
                std::fill_n(values, count, 1);
                comm_request_t request = start_sum(values, count, comm);
                require_usable(comm, count);
                std::thread(finish, request).join();
                CHECK(std::count(values, values + count, 3) == count);
                REQUIRE_OK(comm_mem_free(memory));
            }
            comm_t part = duplicate(comm);
            require_usable(part);
            REQUIRE_OK(comm_destroy(part));
            ++finished;
        };
        std::array threads{std::thread(work, comms[0]), std::thread(work, comms[1]), std::thread(work, comms[2])};
        sleep_until([&] {
            for (comm_t comm : comms) {
                comm_counters_t counters{};
                counters.size = sizeof counters;
                CHECK(comm_get_counters(comm, (self.rank + 1) % 3, &counters) == COMM_OK);
                CHECK(comm_get_transport(comm, (self.rank + 1) % 3) != nullptr);
                CHECK(comm_get_algorithm(comm) != nullptr);
                CHECK(comm_async_error(comm) == COMM_OK);
            }
            return finished == comms.size();
        });
        for (std::thread& thread : threads) thread.join();
        for (comm_t comm : comms) REQUIRE_OK(comm_destroy(comm));
    });
}

TEST_CASE("an abort from another thread frees a blocked call") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        self.barrier();
        if (self.rank == 0) {
            const std::jthread aborter([&] {
                std::this_thread::sleep_for(std::chrono::milliseconds(50));
                CHECK(comm_abort(self.comm) == COMM_OK);
            });
            REQUIRE_ERROR(comm_barrier(self.comm), COMM_ERR_ABORTED, "rank 0");
        }
        sleep_until([&] { return comm_async_error(self.comm) == COMM_ERR_ABORTED; });
    });
}

TEST_CASE("the thread that an abort frees may destroy the communicator at once") {
    harness::run({2}, [](Rank& self) {
        for (int round = 0; round < 100; ++round) {
            comm_t part = nullptr;
            REQUIRE_OK(comm_split(self.comm, 0, 0, &part, nullptr));
            std::jthread aborter;
            if (self.rank == 0) aborter = std::jthread([part] { CHECK(comm_abort(part) == COMM_OK); });
            int32_t value = 0;
            REQUIRE_ERROR(comm_recv(&value, 1, COMM_INT32, 1 - self.rank, 0, part, nullptr), COMM_ERR_ABORTED,
                          "rank 0");
            REQUIRE_OK(comm_destroy(part));
        }
    });
}
