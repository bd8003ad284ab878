// Ranks that are late or frozen.
#include <array>
#include <csignal>

#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("stall");

namespace {

// In a ring, most ranks wait for a neighbour that is innocent.
const Job ring{.size = 6, .environment = {{"COMM_ALGORITHM", "ring"}}, .victims = {2}};

// Runs `body` on a communicator with a short timeout, on which an allreduce was call 1.
void impatiently(const Job& job, const std::function<void(Process&, Comm&)>& body) {
    run_on_each_transport(job, [&](Process& self) {
        const Comm parent(self);
        Comm comm;
        comm.copy(parent, "3s");
        REQUIRE_OK(sum(comm, 1000));
        self.barrier();
        body(self, comm);
    });
}

void late_rank() {
    impatiently(ring, [](Process& self, Comm& comm) {
        if (self.rank == 2) await_failure(comm);
        REQUIRE_ERROR(sum(comm, 1000), COMM_ERR_TIMEOUT, "allreduce #2 timed out after 3 s: " + named(2),
                      "has not entered it; its last call was allreduce #1");
    });
}

void frozen_rank() {
    impatiently(ring, [](Process& self, Comm& comm) {
        if (self.rank == 2) raise(SIGSTOP);
        REQUIRE_ERROR(sum(comm, 1000), COMM_ERR_TIMEOUT, "timed out after 3 s: " + named(2), "frozen", "allreduce #1");
    });
}

void frozen_in_mid_call() {
    impatiently(ring, [](Process& self, Comm& comm) {
        if (self.rank == 2) signal_after(SIGSTOP, 20ms);
        REQUIRE_ERROR(sum_until_failure(comm, 200'000), COMM_ERR_TIMEOUT, "timed out after 3 s: " + named(2), "frozen");
    });
}

void frozen_in_init() {
    run_on_each_transport({.size = 6, .environment = {{"COMM_TIMEOUT", "3s"}}, .victims = {2}}, [](Process& self) {
        Comm comm;
        const auto after_allgather = [&](auto /*peer_infos*/) {
            if (self.rank == 2) raise(SIGSTOP);
        };
        REQUIRE_ERROR(comm.init(self, after_allgather), COMM_ERR_TIMEOUT, "init #0 timed out after 3 s: " + named(2));
    });
}

void chain_of_receives() {
    impatiently({.size = 4}, [](Process& self, Comm& comm) {
        int value = 0;
        if (self.rank == 3) await_failure(comm);
        REQUIRE_ERROR(comm_recv(&value, 1, COMM_INT32, (self.rank + 1) % 4, 5, comm, nullptr), COMM_ERR_TIMEOUT,
                      "with tag 5 timed out after 3 s: " + named(3), "has not made the matching call");
    });
}

void late_for_a_request() {
    impatiently({.size = 3}, [](Process& self, Comm& comm) {
        if (self.rank == 1) await_failure(comm);
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_barrier(comm));
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_end(&request));
        REQUIRE_ERROR(comm_wait(request), COMM_ERR_TIMEOUT, "barrier #2 timed out after 3 s: " + named(1));
        comm_request_free(request);
    });
}

void late_for_destroy() {
    impatiently({.size = 2}, [](Process& self, Comm& comm) {
        int value = 0;
        if (self.rank == 0) REQUIRE_OK(comm_broadcast(&value, &value, 1, COMM_INT32, 0, comm, nullptr));
        REQUIRE_ERROR(self.rank == 0 ? comm.destroy() : await_failure(comm), COMM_ERR_TIMEOUT, "destroy", named(1),
                      "has not entered it");
    });
}

// Runs `body` on rank 0 late, and on the others at once. All are stopped for longer than the timeout in between.
void across_a_suspension(const std::function<void(Comm&)>& body) {
    impatiently({.size = 3}, [&](Process& self, Comm& comm) {
        freeze_after(900ms, 4s);
        if (self.rank == 0) sleep_for(5500ms);
        body(comm);
    });
}

void suspended_in_a_call() {
    across_a_suspension([](Comm& comm) { REQUIRE_OK(sum(comm)); });
}

void suspended_in_a_shrink() {
    across_a_suspension([](Comm& comm) {
        Comm survivors;
        REQUIRE_OK(comm_shrink(comm, &survivors.handle, nullptr));
        CHECK(comm_get_size(survivors) == 3);
    });
}

void suspended_in_a_limited_wait() {
    across_a_suspension([](Comm& comm) {
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_barrier(comm));
        REQUIRE_OK(comm_group_end(&request));
        int done = 0;
        REQUIRE_OK(comm_wait_for(request, 3, &done));
        CHECK(done == 1);
        comm_request_free(request);
    });
}

}  // namespace

TEST_CASE("a timeout names the late or frozen rank and its last call, not a neighbour") {
    constexpr std::array tests{late_rank,         frozen_rank,        frozen_in_mid_call, frozen_in_init,
                               chain_of_receives, late_for_a_request, late_for_destroy};
    side_by_side(tests.size(), [&](size_t index) { tests[index](); });
}

TEST_CASE("a rank that is stuck in a receive is named by those that wait for it in a collective") {
    impatiently({.size = 6, .environment = ring.environment}, [](Process& self, Comm& comm) {
        int value = 0;
        if (self.rank == 2) sleep_for(1500ms);  // so that the others' time runs out first
        REQUIRE_ERROR(self.rank == 2 ? comm_recv(&value, 1, COMM_INT32, 5, 0, comm, nullptr) : sum(comm, 1000),
                      COMM_ERR_TIMEOUT, "timed out after 3 s: " + named(2), "has not entered it");
    });
}

TEST_CASE("time for which a whole job was suspended counts towards no deadline") {
    constexpr std::array tests{suspended_in_a_call, suspended_in_a_shrink, suspended_in_a_limited_wait};
    side_by_side(tests.size(), [&](size_t index) { tests[index](); });
}

TEST_SUITE_END();
