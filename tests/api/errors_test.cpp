#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "tests/api/helpers.hpp"

using harness::Rank;
using namespace std::chrono_literals;

namespace {

comm_status_t sum(size_t count, comm_t comm, comm_op_t op = COMM_SUM) {
    std::vector<float> values(count);
    return comm_allreduce(values.data(), values.data(), count, COMM_FLOAT32, op, comm, nullptr);
}

}  // namespace

TEST_CASE("a killed rank is named by every survivor, and by every later call") {
    run_on_shm_and_tcp({.size = 3, .victims = {1}}, [](Rank& self) {
        require_usable(self.comm);
        self.barrier();
        if (self.rank == 1) raise(SIGKILL);
        REQUIRE_ERROR(sum(100'000, self.comm), COMM_ERR_PEER_LOST, "rank 1");
        REQUIRE_ERROR(comm_barrier(self.comm), COMM_ERR_PEER_LOST, "rank 1");
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_PEER_LOST, "rank 1");
        CHECK(comm_get_rank(self.comm) == self.rank);
    });
}

TEST_CASE("a rank that never enters a call is named when it times out") {
    run_on_shm_and_tcp({3, {{"COMM_TIMEOUT", "3"}}}, [](Rank& self) {
        if (self.rank != 2) REQUIRE_ERROR(sum(4, self.comm), COMM_ERR_TIMEOUT, "rank 2", "allreduce");
        sleep_until([&] { return comm_async_error(self.comm) != COMM_OK; });
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_TIMEOUT, "rank 2");
    });
}

TEST_CASE("a receive that was posted earlier does not hide the rank that a collective waits for") {
    // In the ring 3 waits for the late rank, 0 for 3, and 1 for 0. The receive closes that chain into a circle.
    harness::run({4, {{"COMM_ALGORITHM", "ring"}}}, [](Rank& self) {
        REQUIRE_OK(sum(1000, self.comm));
        REQUIRE_OK(comm_set_timeout(self.comm, 3));
        self.barrier();
        int32_t value = 0;
        comm_request_t request = nullptr;
        if (self.rank == 3) {
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 1, 0, self.comm, nullptr));
            REQUIRE_OK(comm_group_end(&request));
        }
        std::this_thread::sleep_for(200ms);
        if (self.rank == 2) sleep_until([&] { return comm_async_error(self.comm) != COMM_OK; });
        REQUIRE_ERROR(sum(1000, self.comm), COMM_ERR_TIMEOUT, "timed out after 3 s: rank 2 (");
        if (request != nullptr) comm_request_free(request);
    });
}

TEST_CASE("an abort frees a shrink that waits for a survivor who froze after its vote") {
    harness::run({.size = 3, .environment = {{"COMM_TIMEOUT", "none"}}, .victims = {2}}, [](Rank& self) {
        self.barrier();
        if (self.rank != 2) sleep_until([&] { return comm_async_error(self.comm) != COMM_OK; });
        if (self.rank == 1) {
            std::this_thread::sleep_for(200ms);
            kill(self.pid_of(2), SIGSTOP);
        }
        // Rank 0 is in the survivors' first barrier by then, and rank 1 in the shrink agreement that follows its
        // failure.
        const std::jthread aborter([&](const std::stop_token& stop) {
            if (self.rank == 2) return;
            for (std::this_thread::sleep_for(600ms); !stop.stop_requested(); std::this_thread::sleep_for(50ms)) {
                comm_abort(self.comm);
            }
        });
        comm_t survivors = nullptr;
        const comm_status_t status = comm_shrink(self.comm, &survivors, nullptr);
        if (self.rank == 2) raise(SIGSTOP);
        REQUIRE_ERROR(status, COMM_ERR_ABORTED, "cannot shrink", "comm_abort");
    });
}

TEST_CASE("a timeout can be replaced after init") {
    harness::run({2, {{"COMM_TIMEOUT", "none"}}}, [](Rank& self) {
        REQUIRE_ERROR(comm_set_timeout(self.comm, -1), COMM_ERR_ARGUMENT, "seconds");
        REQUIRE_OK(comm_set_timeout(self.comm, 0.25));
        if (self.rank == 0) REQUIRE_ERROR(sum(4, self.comm), COMM_ERR_TIMEOUT, "0.25 s", "rank 1");
        self.barrier();
    });
}

TEST_CASE("a call times out while its caller still has patience") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        if (self.rank == 1) return self.barrier();
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_set_timeout(self.comm, 0.25));
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_barrier(self.comm));
        REQUIRE_OK(comm_group_end_here(&request, 1e6));
        REQUIRE_ERROR(comm_wait(request), COMM_ERR_TIMEOUT, "0.25 s", "rank 1");
        comm_request_free(request);
        self.barrier();
    });
}

TEST_CASE("calls that differ are a mismatch on every rank") {
    run_on_shm_and_tcp({3}, [](Rank& self) {
        REQUIRE_ERROR(sum(self.rank == 2 ? 1000 : 1024, self.comm), COMM_ERR_MISMATCH, "rank 2", "1000", "1024");
    });
    run_on_shm_and_tcp({2}, [](Rank& self) {
        REQUIRE_ERROR(sum(0, self.comm, self.rank == 0 ? COMM_SUM : COMM_MAX), COMM_ERR_MISMATCH, "sum", "max");
    });
    run_on_shm_and_tcp({2}, [](Rank& self) {
        REQUIRE_ERROR(self.rank == 0 ? comm_barrier(self.comm) : sum(1, self.comm), COMM_ERR_MISMATCH, "barrier",
                      "allreduce");
    });
}

TEST_CASE("a refused collective keeps its place, so a rank that went ahead with it gets a mismatch") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        if (self.rank == 0) REQUIRE_ERROR(sum(4, self.comm, COMM_BOR), COMM_ERR_ARGUMENT);
        REQUIRE_ERROR(sum(4, self.comm), COMM_ERR_MISMATCH);
    });
}

TEST_CASE("a receive of another size than the send is a mismatch, and never overruns") {
    for (const auto& sizes : {std::pair<size_t, size_t>{8, 7}, {7, 8}, {0, 1}, {300'000, 16}}) {
        run_on_shm_and_tcp({2}, [&](Rank& self) {
            const auto [sent, room] = sizes;
            std::vector<uint8_t> bytes(std::max(sent, room), self.rank == 0 ? 1 : 0);
            if (self.rank == 0) {
                comm_send(bytes.data(), sent, COMM_UINT8, 1, 0, self.comm, nullptr);
                REQUIRE_ERROR(comm_barrier(self.comm), COMM_ERR_MISMATCH);
                return;
            }
            REQUIRE_ERROR(comm_recv(bytes.data(), room, COMM_UINT8, 0, 0, self.comm, nullptr), COMM_ERR_MISMATCH,
                          "rank 0", std::to_string(sent), std::to_string(room));
            CHECK(std::count(bytes.begin() + static_cast<ptrdiff_t>(room), bytes.end(), 1) == 0);
        });
    }
}

TEST_CASE("an abort fails the other ranks' requests, and tells their callbacks why") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        int32_t value = 0;
        comm_request_t request = self.rank == 0 ? start_sum(&value, 1, self.comm) : nullptr;
        self.barrier();
        if (self.rank == 1) {
            REQUIRE_OK(comm_abort(self.comm));
            REQUIRE_ERROR(comm_barrier(self.comm), COMM_ERR_ABORTED, "rank 1");
            return;
        }
        std::atomic<bool> told = false;
        const auto callback = [](void* context, comm_status_t status) {
            CHECK(status == COMM_ERR_ABORTED);
            CHECK(std::string(comm_last_error()).find("rank 1") != std::string::npos);
            *static_cast<std::atomic<bool>*>(context) = true;
        };
        REQUIRE_OK(comm_request_on_done(request, callback, &told));
        REQUIRE_ERROR(comm_wait(request), COMM_ERR_ABORTED, "rank 1");
        REQUIRE_OK(comm_request_free(request));
        sleep_until([&] { return told.load(); });
    });
}

TEST_CASE("a forked child cannot wait for its parent's request") {
    harness::run({2}, [](Rank& self) {
        int32_t value = 1;
        if (self.rank == 1) self.barrier();
        comm_request_t request = start_sum(&value, 1, self.comm);
        if (self.rank == 0) {
            const pid_t child = fork();
            if (child == 0) _exit(comm_wait(request));
            int status = 0;
            REQUIRE(waitpid(child, &status, 0) == child);
            CHECK(WEXITSTATUS(status) == COMM_ERR_ARGUMENT);
            self.barrier();
        }
        finish(request);
        CHECK(value == 2);
    });
}

TEST_CASE("a wait times out though other calls keep moving") {
    const auto time_out = [](bool in_collective, bool pausing) {
        harness::run({3}, [&](Rank& self) {
            int32_t value = 0;
            int32_t ball = 0;
            comm_request_t request = nullptr;
            if (self.rank == 0) {
                REQUIRE_OK(comm_set_timeout(self.comm, 1));
                REQUIRE_OK(comm_group_start());
                REQUIRE_OK(in_collective ? comm_broadcast(&value, &value, 1, COMM_INT32, 2, self.comm, nullptr)
                                         : comm_recv(&value, 1, COMM_INT32, 2, 0, self.comm, nullptr));
                REQUIRE_OK(comm_group_end(&request));
            }
            while (self.rank < 2 && comm_send(&ball, 1, COMM_INT32, 1 - self.rank, 0, self.comm, nullptr) == COMM_OK &&
                   comm_recv(&ball, 1, COMM_INT32, 1 - self.rank, 0, self.comm, nullptr) == COMM_OK) {
                if (pausing) std::this_thread::sleep_for(std::chrono::milliseconds(5));
            }
            sleep_until([&] { return comm_async_error(self.comm) != COMM_OK; });
            REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_TIMEOUT, in_collective ? "broadcast #1" : "recv(",
                          "timed out after 1 s: rank 2");
            comm_request_free(request);
        });
    };
    time_out(true, false);
    time_out(false, true);
}

TEST_CASE("destroy reports a failed call if nothing else has") {
    using Listen = std::function<void(comm_t, comm_request_t&)>;
    const auto await_failure = [](comm_request_t request) {
        int done = 0;
        sleep_until([&] { return comm_test(request, &done) != COMM_OK; });
    };
    const auto free = [](comm_request_t& request) {
        REQUIRE_OK(comm_request_free(request));
        request = nullptr;
    };
    const std::vector<std::tuple<std::string, Listen, comm_status_t>> ways{
        {"freed", [&](comm_t, comm_request_t& request) { free(request); }, COMM_ERR_ABORTED},
        {"kept", [](comm_t, comm_request_t&) {}, COMM_ERR_ABORTED},
        {"tested", [&](comm_t, comm_request_t& request) { await_failure(request); }, COMM_OK},
        {"waited for", [](comm_t, comm_request_t& request) { REQUIRE_ERROR(comm_wait(request), COMM_ERR_ABORTED); },
         COMM_OK},
        {"given a callback",
         [&](comm_t, comm_request_t& request) {
             REQUIRE_OK(comm_request_on_done(request, [](void*, comm_status_t) {}, nullptr));
             free(request);
         },
         COMM_OK},
        {"followed by a call",
         [&](comm_t comm, comm_request_t& request) {
             free(request);
             REQUIRE_ERROR(comm_barrier(comm), COMM_ERR_ABORTED);
         },
         COMM_OK},
        {"followed by a query",
         [&](comm_t comm, comm_request_t& request) {
             free(request);
             sleep_until([&] { return comm_async_error(comm) != COMM_OK; });
         },
         COMM_OK},
    };
    run_on_shm_and_tcp({2}, [&](Rank& self) {
        for (const auto& [way, listen, expected] : ways) {
            for (const bool collective : {false, true}) {
                INFO(way);
                comm_t part = nullptr;
                comm_request_t request = nullptr;
                int32_t value = 0;
                REQUIRE_OK(comm_split(self.comm, 0, 0, &part, nullptr));
                if (self.rank == 0) {
                    REQUIRE_OK(comm_group_start());
                    REQUIRE_OK(collective ? comm_allreduce(&value, &value, 1, COMM_INT32, COMM_SUM, part, nullptr)
                                          : comm_recv(&value, 1, COMM_INT32, 1, 0, part, nullptr));
                    REQUIRE_OK(comm_group_end(&request));
                }
                self.barrier();
                self.rank == 0 ? listen(part, request) : REQUIRE_OK(comm_abort(part));
                if (self.rank == 1 || expected == COMM_OK) {
                    REQUIRE_OK(comm_destroy(part));
                } else {
                    REQUIRE_ERROR(comm_destroy(part), expected, "rank 1", "aborted");
                }
                REQUIRE_OK(comm_request_free(request));
            }
        }
    });
}
