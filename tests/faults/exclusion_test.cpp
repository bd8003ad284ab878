// comm_shrink_excluding.
#include <csignal>

#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("exclusion");

namespace {

comm_status_t exclude(comm_t comm, const std::vector<int>& ranks, Comm& survivors, const char* timeout = nullptr) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.timeout = timeout;
    return comm_shrink_excluding(comm, ranks.data(), static_cast<int>(ranks.size()), &survivors.handle, &config);
}

}  // namespace

TEST_CASE("excluded ranks are not waited for, though they are a majority: dead, frozen and idle") {
    run_on_each_transport({.size = 5, .victims = {0, 2, 3}}, [](Process& self) {
        const Comm comm(self);
        if (self.rank == 0) die();
        if (self.rank == 2) raise(SIGSTOP);
        if (self.rank == 3) idle();
        if (self.rank == 4) await_failure(comm);
        Comm survivors;
        REQUIRE_OK(exclude(comm, {3, 0, 2, 3}, survivors));
        check_survivors(survivors, self.rank, {1, 4});
        exercise(survivors);
        REQUIRE_OK(survivors.destroy());
    });
}

TEST_CASE("the parent goes on, and can be shrunk again, to other ranks or the same") {
    run_on_each_transport({.size = 4}, [](Process& self) {
        const Comm comm(self);
        for (int round = 0; round < 8; ++round) {
            const int left_out = round % 4;
            if (self.rank == left_out) continue;
            Comm survivors;
            REQUIRE_OK(exclude(comm, {left_out}, survivors));
            CHECK(comm_get_rank(survivors) == self.rank - (self.rank > left_out ? 1 : 0));
            REQUIRE_OK(sum(survivors));
        }
        const std::vector<int> even{0, 2};
        const std::vector<int> odd{1, 3};
        Comm half;
        REQUIRE_OK(exclude(comm, self.rank % 2 == 0 ? odd : even, half));
        check_survivors(half, self.rank, self.rank % 2 == 0 ? even : odd);
        Comm alone;
        REQUIRE_OK(exclude(half, {1 - comm_get_rank(half)}, alone));
        check_survivors(alone, comm_get_rank(half), {comm_get_rank(half)});
        exercise(comm);
    });
}

TEST_CASE("a rank that is gone but not excluded is named, and the shrink can be made again without it") {
    side_by_side(4, [](size_t index) {
        const int gone = index % 2 == 0 ? 0 : 3;
        const bool dies = index < 2;
        harness::run_processes({.size = 4, .victims = {gone}}, [&](Process& self) {
            const Comm world(self);
            Comm parent;
            parent.copy(world, nullptr);
            self.barrier();
            if (self.rank == gone) {
                sleep_for(50ms);
                if (dies) die();
                parent.destroy();
                idle();
            }
            if (self.rank == 2) sleep_for(150ms);
            Comm survivors;
            REQUIRE_ERROR(exclude(parent, {}, survivors), COMM_ERR_PEER_LOST, named(gone), "does not leave it out");
            REQUIRE_OK(exclude(parent, {gone}, survivors));
            check_survivors(survivors, self.rank, gone == 0 ? std::vector{1, 2, 3} : std::vector{0, 1, 2});
        });
    });
}

TEST_CASE("ranks that exclude different ranks are told so, and can try again") {
    harness::run_processes({.size = 4}, [](Process& self) {
        const Comm comm(self);
        Comm survivors;
        if (self.rank < 2) {
            REQUIRE_ERROR(exclude(comm, self.rank == 0 ? std::vector{2, 3} : std::vector{3}, survivors),
                          COMM_ERR_MISMATCH, named(0), named(1), "leave out different ranks");
            REQUIRE_OK(exclude(comm, {2, 3}, survivors));
            check_survivors(survivors, self.rank, {0, 1});
        }
        REQUIRE_OK(sum(comm));
    });
}

TEST_CASE("a rank that never comes is named at the timeout, and hears of it if it does") {
    side_by_side(2, [](size_t index) {
        const int late = index == 0 ? 0 : 2;
        harness::run_processes({.size = 3}, [&](Process& self) {
            const Comm comm(self);
            Comm survivors;
            if (self.rank == late) self.barrier();
            const char* const timeout = self.rank == 1 && late != 0 ? nullptr : "1s";
            REQUIRE_ERROR(exclude(comm, {}, survivors, timeout), COMM_ERR_TIMEOUT, "has not joined it");
            if (late == 0) CHECK(std::string(comm_last_error()).find(named(0)) != std::string::npos);
            if (self.rank != late) self.barrier();
            self.barrier();
        });
    });
}

TEST_CASE("an abort ends an exclusion that waits, but not a later one") {
    harness::run_processes({.size = 2}, [](Process& self) {
        const Comm comm(self);
        Comm survivors;
        if (self.rank == 0) {
            const std::jthread aborter([&](const std::stop_token& stop) {
                for (; !stop.stop_requested(); sleep_for(20ms)) comm_abort(comm);
            });
            REQUIRE_ERROR(exclude(comm, {}, survivors), COMM_ERR_ABORTED, named(0));
        }
        self.barrier();
        if (self.rank == 1) REQUIRE_ERROR(exclude(comm, {}, survivors), COMM_ERR_ABORTED, named(0));
        REQUIRE_OK(exclude(comm, {}, survivors));
        check_survivors(survivors, self.rank, {0, 1});
    });
}

TEST_CASE("a bad list of ranks is refused") {
    harness::run_processes({.size = 2}, [](Process& self) {
        const Comm comm(self);
        Comm survivors;
        REQUIRE_ERROR(exclude(comm, {self.rank}, survivors), COMM_ERR_ARGUMENT, "excludes itself");
        REQUIRE_ERROR(exclude(comm, {2}, survivors), COMM_ERR_ARGUMENT, "an excluded rank is 2");
        REQUIRE_ERROR(comm_shrink_excluding(comm, nullptr, 1, &survivors.handle, nullptr), COMM_ERR_ARGUMENT, "NULL");
        REQUIRE_ERROR(comm_shrink_excluding(comm, nullptr, -1, &survivors.handle, nullptr), COMM_ERR_ARGUMENT, "-1");
        REQUIRE_OK(exclude(comm, {}, survivors));
        REQUIRE_OK(sum(survivors));
    });
}

TEST_SUITE_END();
