// Ranks that die, leave or abort.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("loss");

TEST_CASE("a rank killed in mid-call is named by every survivor, rank 0 included") {
    for (const int victim : {0, 3}) {
        for (const size_t count : {1U, 500'000U}) {
            run_on_each_transport({.size = 5, .victims = {victim}}, [&](Process& self) {
                const Comm comm(self);
                if (self.rank == victim) signal_after(SIGKILL, 20ms);
                REQUIRE_ERROR(sum_until_failure(comm, count), COMM_ERR_PEER_LOST,
                              named(victim) + comm_get_host(comm, 0),
                              "pid " + std::to_string(self.pid_of(victim)) + ") is lost");
            });
        }
    }
}

TEST_CASE("a death reaches ranks that make no call and have no connection to the dead") {
    const Tally told;
    harness::run_processes({.size = 14, .victims = {0}}, [&](Process& self) {
        const Comm comm(self);
        if (self.rank == 0) die();
        REQUIRE_ERROR(await_failure(comm), COMM_ERR_PEER_LOST, named(0));
        told.meet(13);  // so that none learns of it from another's leaving
    });
}

TEST_CASE("each survivor writes the cause and its last calls") {
    harness::run_processes({.size = 3, .victims = {1}}, [](Process& self) {
        const Comm comm(self);
        for (size_t count = 1; count <= 300; ++count) REQUIRE_OK(sum(comm, count));  // more than are kept
        capture_log();
        self.barrier();
        if (self.rank == 1) die();
        REQUIRE_ERROR(await_failure(comm), COMM_ERR_PEER_LOST, named(1));
        const std::string line = first_logged();
        INFO(line);
        CHECK(line.find(comm_last_error()) != std::string::npos);
        CHECK(line.ends_with("#299 allreduce(299 x int32, sum), #300 allreduce(300 x int32, sum)"));
    });
}

TEST_CASE("a death fails the requests and receives that wait for other ranks") {
    run_on_each_transport({.size = 4, .victims = {3}}, [](Process& self) {
        const Comm comm(self);
        int value = 7;
        comm_request_t request = nullptr;
        if (self.rank < 2) {
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 1 - self.rank, 0, comm, nullptr));
            REQUIRE_OK(comm_barrier(comm));
            REQUIRE_OK(comm_group_end(&request));
        }
        self.barrier();
        if (self.rank == 3) die();
        REQUIRE_ERROR(request != nullptr ? comm_wait(request) : comm_recv(&value, 1, COMM_INT32, 0, 0, comm, nullptr),
                      COMM_ERR_PEER_LOST, named(3));
        CHECK(value == 7);
        comm_request_free(request);
    });
}

// A rank that has died, or has heard of a death, drops its half-made links, and their other ends then fail too.
TEST_CASE("a death while links are being made is not taken for a transport's failure") {
    for (int moment = 0; moment < 16; ++moment) {
        const int victim = moment % 4;
        run_on_each_transport({.size = 6, .victims = {victim}}, [&](Process& self) {
            const Comm parent(self);
            Comm comm;
            comm.copy(parent, nullptr);
            self.barrier();
            if (self.rank == victim) signal_after(SIGKILL, moment * 150us);
            REQUIRE_ERROR(sum_until_failure(comm), COMM_ERR_PEER_LOST, named(victim));
        });
    }
}

TEST_CASE("a death breaks the parts that held the rank, and no other") {
    run_on_each_transport({.size = 6, .victims = {3}}, [](Process& self) {
        const Comm comm(self);
        Comm part;
        REQUIRE_OK(comm_split(comm, self.rank % 2, 0, &part.handle, nullptr));
        self.barrier();
        if (self.rank == 3) die();
        REQUIRE_ERROR(await_failure(comm), COMM_ERR_PEER_LOST, named(3));
        if (self.rank % 2 == 1) {
            REQUIRE_ERROR(sum(part), COMM_ERR_PEER_LOST, named(1), "pid " + std::to_string(self.pid_of(3)));
        } else {
            REQUIRE_OK(sum(part, 100'000));
            REQUIRE_OK(part.destroy());
        }
    });
}

TEST_CASE("a forked child does not hide its parent's death") {
    on_each_transport([] {
        const Tally told;
        harness::run_processes({.size = 3, .victims = {1}}, [&](Process& self) {
            const Comm comm(self);
            REQUIRE_OK(sum(comm));
            self.barrier();
            if (self.rank == 1 && fork() == 0) {
                alarm(300);
                told.await(2);
                _exit(0);
            }
            if (self.rank == 1) die();
            REQUIRE_ERROR(sum(comm), COMM_ERR_PEER_LOST, named(1));
            told.add();
        });
    });
}

TEST_CASE("a rank that exits without comm_destroy is named") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        const Comm comm(self);
        if (self.rank == 2) _exit(0);
        REQUIRE_ERROR(comm_barrier(comm), COMM_ERR_PEER_LOST, named(2), "without comm_destroy");
    });
}

TEST_CASE("a rank that dies in init is named by the rest") {
    for (const int victim : {0, 4}) {
        run_on_each_transport({.size = 7, .victims = {victim}}, [&](Process& self) {
            Comm comm;
            const auto after_allgather = [&](auto /*peer_infos*/) {
                if (self.rank == victim) die();
            };
            REQUIRE_ERROR(comm.init(self, after_allgather), COMM_ERR_PEER_LOST, named(victim));
            CHECK(comm.handle == nullptr);
        });
    }
}

TEST_CASE("a root whose broadcast has returned learns in destroy that a rank died before it") {
    run_on_each_transport({.size = 2, .victims = {1}}, [](Process& self) {
        Comm comm(self);
        int value = 0;
        if (self.rank == 0) REQUIRE_OK(comm_broadcast(&value, &value, 1, COMM_INT32, 0, comm, nullptr));
        self.barrier();
        if (self.rank == 1) die();
        REQUIRE_ERROR(comm.destroy(), COMM_ERR_PEER_LOST, named(1));
    });
}

TEST_CASE("ranks that finish and leave are no failure for one that is still in the same call") {
    run_on_each_transport({.size = 5}, [](Process& self) {
        Comm comm(self);
        REQUIRE_OK(sum(comm, 20'000));
        self.barrier();
        // Rank 2 stops in the call, where the others may have all that they need of it, for longer than any grace.
        if (self.rank == 2) freeze_after(300us, 1500ms);
        REQUIRE_OK(sum(comm, 20'000));
        REQUIRE_OK(comm.destroy());
    });
}

TEST_CASE("a message outlives its sender") {
    run_on_each_transport({.size = 2}, [](Process& self) {
        Comm comm(self);
        int value = self.rank == 0 ? 42 : 0;
        if (self.rank == 0) {
            REQUIRE_OK(comm_send(&value, 1, COMM_INT32, 1, 0, comm, nullptr));
            REQUIRE_OK(comm.destroy());
        }
        self.barrier();
        if (self.rank == 0) return;
        REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 0, 0, comm, nullptr));
        CHECK(value == 42);
        REQUIRE_ERROR(comm_recv(&value, 1, COMM_INT32, 0, 0, comm, nullptr), COMM_ERR_PEER_LOST, named(0),
                      "destroyed the communicator");
    });
}

TEST_CASE("a rank that leaves a call early is named, with its last call") {
    run_on_each_transport({.size = 7}, [](Process& self) {
        Comm comm(self);
        REQUIRE_OK(sum(comm));
        self.barrier();
        if (self.rank == 4) {
            REQUIRE_OK(comm.destroy());
        } else {
            REQUIRE_ERROR(comm_barrier(comm), COMM_ERR_PEER_LOST, named(4),
                          "destroyed the communicator after allreduce #1");
        }
    });
}

TEST_CASE("an abort from another thread frees a collective, a receive and a wait, on every rank") {
    on_each_transport([] {
        const Tally freed;
        harness::run_processes({.size = 4, .environment = {{"COMM_TIMEOUT", "none"}}}, [&](Process& self) {
            const Comm comm(self);
            const std::jthread aborter([&] {
                sleep_for(100ms);
                if (self.rank == 0) comm_abort(comm);
            });
            const auto block = [&] {
                int value = 0;
                if (self.rank == 0) return sum(comm, 100'000);
                if (self.rank == 1) return comm_recv(&value, 1, COMM_INT32, 3, 0, comm, nullptr);
                if (self.rank == 3) return await_failure(comm);
                comm_group_start();
                comm_recv(&value, 1, COMM_INT32, 0, 0, comm, nullptr);
                return comm_group_end(nullptr);
            };
            REQUIRE_ERROR(block(), COMM_ERR_ABORTED, named(0), "aborted");
            freed.meet(4);
        });
    });
}

TEST_SUITE_END();
