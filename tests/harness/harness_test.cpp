#include <doctest/doctest.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "tests/harness/processes.hpp"

using namespace std::chrono_literals;
using harness::failures_of;
using harness::Process;

TEST_CASE("ranks have their own environments, and meet") {
    const auto environment_of = [](int rank) { return harness::Environment{{"OWN", std::to_string(rank)}}; };
    harness::run_processes({5, {{"OWN", "none"}}, environment_of}, [](Process& self) {
        CHECK(secure_getenv("OWN") == std::to_string(self.rank));
        for (int round = 0; round < 20; ++round) {
            std::array<int, 3000> mine{};
            mine.fill(self.rank + round);
            int expected = round;
            for (const auto& theirs : self.allgather(mine)) CHECK(theirs.back() == expected++);
        }
    });
}

TEST_CASE("a rank that fails an assertion, throws or dies is reported") {
    const auto on_rank_1 = [](void (*fault)()) {
        return failures_of({3}, [=](Process& self) {
            close(STDOUT_FILENO);
            if (self.rank == 1) fault();
        });
    };
    CHECK(on_rank_1([] {}).empty());
    CHECK(on_rank_1([] { CHECK(getpid() == 0); }) == "rank 1 of 3 failed with status 1\n");
    CHECK(on_rank_1([] { FAIL("on purpose"); }) == "rank 1 of 3 failed with status 1\n");
    CHECK(on_rank_1([] { throw std::runtime_error("up"); }) == "rank 1 of 3 failed with status 1: threw: up\n");
    CHECK(on_rank_1([] { raise(SIGKILL); }) == "rank 1 of 3 died of signal 9\n");
}

TEST_CASE("the watchdog ends a rank that hangs") {
    CHECK(failures_of({.size = 1, .watchdog = 100ms}, [](Process&) { pause(); }) ==
          "rank 0 of 1 outlived the watchdog\n");
}

TEST_CASE("victims may die or stall") {
    harness::run_processes({.size = 3, .victims = {0, 2}}, [](Process& self) {
        self.barrier();
        if (self.rank != 1) raise(self.rank == 0 ? SIGKILL : SIGSTOP);
    });
}
