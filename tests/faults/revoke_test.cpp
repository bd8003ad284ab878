// comm_revoke, comm_flush and comm_cancel: the ways to stop without waiting for other ranks.
#include <algorithm>
#include <filesystem>
#include <memory>

#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("revoke");

namespace {

using Cancellation = std::unique_ptr<comm_cancellation, decltype(&comm_cancellation_free)>;

Cancellation make_cancellation() {
    comm_cancellation_t made = nullptr;
    REQUIRE_OK(comm_cancellation_create(&made));
    return {made, comm_cancellation_free};
}

ptrdiff_t entries_of(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

comm_unique_id_t id_from_rank_0(Process& self) {
    comm_unique_id_t id{};
    if (self.rank == 0) REQUIRE_OK(comm_get_unique_id(&id));
    return self.allgather(id)[0];
}

}  // namespace

TEST_CASE("slower ranks finish the calls of one that has revoked and exited, and then fail by its name") {
    for (const size_t count : {size_t{1}, size_t{3000}}) {
        on_each_transport([&] {
            const Tally gone;
            harness::run_processes({.size = 4}, [&](Process& self) {
                Comm comm(self);
                std::vector<int32_t> values(count, self.rank + 7);
                const auto broadcast = [&] {
                    return comm_broadcast(values.data(), values.data(), count, COMM_INT32, 0, comm, nullptr);
                };
                int32_t word = self.rank;
                const auto message = [&] {
                    if (self.rank == 0) REQUIRE_OK(comm_send(&word, 1, COMM_INT32, 3, 0, comm, nullptr));
                    if (self.rank == 3) REQUIRE_OK(comm_recv(&word, 1, COMM_INT32, 0, 0, comm, nullptr));
                };
                REQUIRE_OK(broadcast());  // so that the links exist
                message();
                std::ranges::fill(values, self.rank + 1);
                word = self.rank + 1;
                if (self.rank != 0) gone.await(1);
                REQUIRE_OK(broadcast());
                message();
                if (self.rank == 0) {
                    REQUIRE_OK(comm_revoke(comm));
                    REQUIRE_ERROR(sum(comm), COMM_ERR_ABORTED, "has revoked");
                    REQUIRE_OK(comm.destroy());
                    return gone.add();
                }
                CHECK(std::ranges::count(values, 1) == count);
                if (self.rank == 3) CHECK(word == 1);
                REQUIRE_OK(comm_async_error(comm));
                gone.meet(4);
                REQUIRE_ERROR(sum(comm), COMM_ERR_PEER_LOST, named(0), "still needs it");
            });
        });
    }
}

TEST_CASE("ranks that revoke as soon as their last call returns never fail each other") {
    run_on_each_transport({.size = 5}, [](Process& self) {
        const Comm world(self);
        for (size_t round = 0; round < 24; ++round) {
            Comm part;
            part.copy(world, nullptr);
            std::vector<int32_t> values(size_t{1} << (round / 2 * 18 / 11), self.rank);
            if (round % 2 == 0) {
                REQUIRE_OK(sum(part, values.size()));
            } else {
                REQUIRE_OK(comm_broadcast(values.data(), values.data(), values.size(), COMM_INT32, 2, part, nullptr));
                CHECK(std::ranges::count(values, 2) == values.size());
            }
            REQUIRE_OK(comm_revoke(part));
            REQUIRE_OK(part.destroy());
        }
    });
}

TEST_CASE("ranks that wait for one that revokes fail before it destroys, and all can go on together") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        const Comm comm(self);
        int32_t word = 0;
        if (self.rank == 0) REQUIRE_OK(comm_revoke(comm));
        if (self.rank != 0) {
            REQUIRE_ERROR(comm_recv(&word, 1, COMM_INT32, 0, 0, comm, nullptr), COMM_ERR_PEER_LOST, named(0));
        }
        self.barrier();
        Comm again;
        REQUIRE_OK(comm_shrink_excluding(comm, nullptr, 0, &again.handle, nullptr));
        exercise(again);
    });
}

TEST_CASE("a revoke with a call in flight is an abort") {
    run_on_each_transport({.size = 2}, [](Process& self) {
        const Comm comm(self);
        if (self.rank == 0) {
            comm_request_t request = nullptr;
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(comm_barrier(comm));
            REQUIRE_OK(comm_group_end(&request));
            REQUIRE_OK(comm_revoke(comm));
            REQUIRE_ERROR(comm_wait(request), COMM_ERR_ABORTED, named(0));
            comm_request_free(request);
        }
        REQUIRE_ERROR(await_failure(comm), COMM_ERR_ABORTED, named(0), "aborted");
        self.barrier();
    });
}

TEST_CASE("a flush finishes the calls in flight, and a revoke ends one that waits for a peer") {
    run_on_each_transport({.size = 2}, [](Process& self) {
        const Comm comm(self);
        int32_t value = self.rank + 1;
        comm_request_t request = nullptr;
        if (self.rank == 1) sleep_for(50ms);
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_allreduce(&value, &value, 1, COMM_INT32, COMM_SUM, comm, nullptr));
        REQUIRE_OK(comm_group_end(&request));
        REQUIRE_OK(comm_flush(comm));
        CHECK(value == 3);
        comm_request_free(request);
        if (self.rank == 0) {
            REQUIRE_OK(comm_broadcast(&value, &value, 1, COMM_INT32, 0, comm, nullptr));
            const std::jthread revoker([&] {
                sleep_for(50ms);
                comm_revoke(comm);
            });
            REQUIRE_OK(comm_flush(comm));
            REQUIRE_ERROR(comm_async_error(comm), COMM_ERR_ABORTED, "has revoked");
        }
        self.barrier();
    });
}

TEST_CASE("a cancelled init ends while a rank is missing, tells those that have come, and leaves nothing behind") {
    for (const microseconds delay : {0ms, 100ms}) {
        harness::run_processes({.size = 2}, [&](Process& self) {
            std::jthread([] {}).join();  // ThreadSanitizer starts a thread of its own with the first
            const auto usage = [] { return std::pair(entries_of("/proc/self/fd"), entries_of("/proc/self/task")); };
            const auto before = usage();
            const comm_unique_id_t id = id_from_rank_0(self);
            Comm comm;
            if (self.rank == 1) {
                REQUIRE_ERROR(comm_init_rank(&comm.handle, 3, &id, 1, nullptr), COMM_ERR_PEER_LOST);
                return;
            }
            const Cancellation cancellation = make_cancellation();
            std::jthread canceller([&] {
                sleep_for(delay);
                comm_cancel(cancellation.get());
            });
            if (delay == 0ms) canceller.join();
            REQUIRE_ERROR(comm_init_rank_cancellable(&comm.handle, 3, &id, 0, nullptr, cancellation.get()),
                          COMM_ERR_ABORTED, "cancelled");
            CHECK(comm.handle == nullptr);
            // The id's server stays a moment for ranks that are still starting.
            while (usage().first > before.first || usage().second > before.second) sleep_for(10ms);
        });
    }
}

TEST_CASE("an init that is cancelled at any moment ends on every rank") {
    harness::run_processes({.size = 3}, [](Process& self) {
        for (int moment = 0; moment < 12; ++moment) {
            const comm_unique_id_t id = id_from_rank_0(self);
            const Cancellation cancellation = make_cancellation();
            Comm comm;
            const std::jthread canceller([&] {
                sleep_for(moment * moment * 150us);
                if (self.rank == 1) comm_cancel(cancellation.get());
            });
            comm_status_t status =
                comm_init_rank_cancellable(&comm.handle, 3, &id, self.rank, nullptr, cancellation.get());
            CHECK((status == COMM_OK) == (comm.handle != nullptr));
            const bool all_made = std::ranges::count(self.allgather(status), COMM_OK) == 3;
            if (status == COMM_OK && !all_made) status = sum(comm);
            CHECK((status == COMM_OK) == all_made);
            CHECK(status != COMM_ERR_TIMEOUT);
        }
    });
}

TEST_SUITE_END();
