// comm_shrink on one host. Partitions are in network_test.cpp.
#include <algorithm>
#include <csignal>
#include <numeric>

#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("shrink");

namespace {

std::vector<int> all_but(int size, const std::vector<int>& gone) {
    std::vector<int> ranks(static_cast<size_t>(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    std::erase_if(ranks, [&](int rank) { return std::ranges::count(gone, rank) > 0; });
    return ranks;
}

comm_status_t shrink(comm_t comm, Comm& survivors, const char* timeout = nullptr) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.timeout = timeout;
    return comm_shrink(comm, &survivors.handle, &config);
}

}  // namespace

TEST_CASE("survivors go on in their old order, however many have died") {
    for (const std::vector<int>& victims : {std::vector{0}, {3}, {0, 1, 2}, {0, 1, 2, 3}}) {
        run_on_each_transport({.size = 5, .victims = victims}, [&](Process& self) {
            Comm comm(self);
            for (int call = 0; call < 3; ++call) REQUIRE_OK(sum(comm));
            self.barrier();
            if (std::ranges::count(victims, self.rank) > 0) die();
            REQUIRE_ERROR(sum(comm), COMM_ERR_PEER_LOST, "is lost");
            Comm survivors;
            REQUIRE_OK(shrink(comm, survivors));
            REQUIRE_ERROR(sum(comm), COMM_ERR_PEER_LOST, "is lost");
            REQUIRE_OK(comm.destroy());
            CHECK(comm_get_parent_completed(survivors) == 3);
            check_survivors(survivors, self.rank, all_but(5, victims));
            REQUIRE_OK(survivors.destroy());
        });
    }
}

TEST_CASE("the last call that all completed is that of the survivor furthest behind") {
    run_on_each_transport({.size = 3, .victims = {1}}, [](Process& self) {
        const Comm comm(self);
        REQUIRE_OK(sum(comm));
        int value = 0;
        for (int call = 0; call < (self.rank == 2 ? 2 : 5); ++call) {
            REQUIRE_OK(comm_broadcast(&value, &value, 1, COMM_INT32, 0, comm, nullptr));
        }
        self.barrier();
        if (self.rank == 1) die();
        Comm survivors;
        REQUIRE_OK(shrink(comm, survivors));
        CHECK(comm_get_parent_completed(survivors) == 3);
    });
}

TEST_CASE("a shrink after a mismatch keeps every rank") {
    run_on_each_transport({.size = 4}, [](Process& self) {
        const Comm comm(self);
        REQUIRE_ERROR(sum(comm, self.rank == 1 ? 2 : 1), COMM_ERR_MISMATCH, "differs");
        Comm survivors;
        REQUIRE_OK(shrink(comm, survivors));
        CHECK(comm_get_parent_completed(survivors) == 0);
        check_survivors(survivors, self.rank, {0, 1, 2, 3});
        Comm again;
        REQUIRE_ERROR(shrink(comm, again), COMM_ERR_ARGUMENT, "shrunk already");
    });
}

TEST_CASE("a job shrinks again and again, down to one rank") {
    run_on_each_transport({.size = 6, .victims = {0, 1, 2, 3, 4}}, [](Process& self) {
        Comm comm(self);
        while (comm_get_size(comm) > 1) {
            if (comm_get_rank(comm) == 0) signal_after(SIGKILL, 5ms);
            REQUIRE_ERROR(sum_until_failure(comm), COMM_ERR_PEER_LOST, "is lost");
            Comm survivors;
            REQUIRE_OK(shrink(comm, survivors));
            std::swap(comm.handle, survivors.handle);
            REQUIRE(comm_get_rank(comm) == self.rank - (6 - comm_get_size(comm)));
        }
        REQUIRE_OK(sum(comm));
    });
}

TEST_CASE("survivors agree although their leader, or another rank, dies while they wait for one more") {
    for (const int second : {0, 3}) {
        on_each_transport([&] {
            const Tally shrinking;
            harness::run_processes({.size = 6, .victims = {second, 5}}, [&](Process& self) {
                const Comm comm(self);
                if (self.rank == 5) die();
                await_failure(comm);
                if (self.rank == 4) {
                    shrinking.await(4);
                    sleep_for(200ms);
                    kill(self.pid_of(second), SIGKILL);
                }
                shrinking.add();
                Comm survivors;
                REQUIRE_OK(shrink(comm, survivors));
                check_survivors(survivors, self.rank, all_but(6, {second, 5}));
            });
        });
    }
}

TEST_CASE("survivors end up together at whatever moment of a shrink another rank dies") {
    for (int moment = 0; moment < 16; ++moment) {
        const int second = moment % 2 == 0 ? 0 : 2;
        run_on_each_transport({.size = 5, .victims = {second, 4}}, [&](Process& self) {
            Comm comm(self);
            if (self.rank == 4) die();
            if (self.rank == second) signal_after(SIGKILL, moment * moment * 60us);
            int old_rank = self.rank;
            do {  // NOLINT(*-avoid-do-while): a shrink that was over before the death is followed by another
                Comm survivors;
                REQUIRE_OK(shrink(comm, survivors));
                CHECK(comm_get_parent_rank(survivors, comm_get_rank(survivors)) == old_rank);
                old_rank = comm_get_rank(survivors);
                std::swap(comm.handle, survivors.handle);
            } while (comm_get_size(comm) > 3 && await_failure(comm) != COMM_OK);
            CHECK(comm_get_rank(comm) == self.rank - (self.rank > second ? 1 : 0));
            REQUIRE_OK(sum(comm));
            CHECK(comm_get_size(comm) == 3);
        });
    }
}

TEST_CASE("a rank that destroys the communicator instead is not waited for") {
    run_on_each_transport({.size = 4}, [](Process& self) {
        Comm comm(self);
        Comm survivors;
        if (self.rank < 2) {
            await_failure(comm);
            comm.destroy();
        } else {
            REQUIRE_OK(shrink(comm, survivors));
            check_survivors(survivors, self.rank, {2, 3});
        }
        self.barrier();
    });
}

TEST_CASE("a frozen or late rank is left out, and cannot go on when it comes back") {
    side_by_side(4, [](size_t index) {
        const int absent = index % 2 == 0 ? 0 : 2;
        const bool frozen = index < 2;
        const Tally gone_on;
        harness::run_processes({.size = 4}, [&](Process& self) {
            const Comm comm(self);
            Comm survivors;
            if (self.rank == absent) {
                if (frozen) raise(SIGSTOP);
                gone_on.await(3);
                REQUIRE_ERROR(shrink(comm, survivors, "3s"), COMM_ERR_PEER_LOST, "3 ranks have gone on without it");
            } else {
                REQUIRE_OK(shrink(comm, survivors, "3s"));
                check_survivors(survivors, self.rank, all_but(4, {absent}));
                kill(self.pid_of(absent), SIGCONT);
                gone_on.add();
            }
            self.barrier();
            if (self.rank != absent) REQUIRE_OK(sum(survivors));
        });
    });
}

TEST_CASE("an abort from another thread frees a shrink that waits") {
    harness::run_processes({.size = 2, .environment = {{"COMM_TIMEOUT", "none"}}}, [](Process& self) {
        const Comm comm(self);
        if (self.rank == 0) {
            const std::jthread aborter([&](const std::stop_token& stop) {
                for (await_failure(comm); !stop.stop_requested(); sleep_for(50ms)) comm_abort(comm);
            });
            Comm survivors;
            REQUIRE_ERROR(shrink(comm, survivors), COMM_ERR_ABORTED, "cannot shrink", "comm_abort");
        }
        self.barrier();
    });
}

TEST_SUITE_END();
