// Which of the library's calls let the next callback start.
#include <array>
#include <atomic>

#include "tests/api/helpers.hpp"

using harness::Rank;
using namespace std::chrono_literals;

namespace {

using Callback = std::function<void()>;

// Rank 0 runs the two as callbacks of `self.comm`, in this order, while rank 1 runs `peer`.
void with_callbacks(Rank& self, const Callback& first, const Callback& second, const Callback& peer) {
    std::array<int32_t, 2> values{};
    if (self.rank == 1) {
        self.barrier();
        for (int32_t& value : values) finish(start_sum(&value, 1, self.comm));
        return peer();
    }
    std::atomic<int> returned = 0;
    std::array<Callback, 2> counted{[&] {
                                        first();
                                        ++returned;
                                    },
                                    [&] {
                                        second();
                                        ++returned;
                                    }};
    const comm_callback_t run = [](void* callback, comm_status_t) { (*static_cast<Callback*>(callback))(); };
    for (size_t index = 0; index < values.size(); ++index) {
        comm_request_t request = start_sum(&values[index], 1, self.comm);
        REQUIRE_OK(comm_request_on_done(request, run, &counted[index]));
        REQUIRE_OK(comm_request_free(request));
    }
    self.barrier();
    sleep_until([&] { return returned == 2; });
}

comm_status_t send_to(int peer, comm_t comm) {
    static constexpr int32_t value = 1;
    return comm_send(&value, 1, COMM_INT32, peer, 0, comm, nullptr);
}

}  // namespace

TEST_CASE("a callback that blocks in a call may depend on a later callback") {
    enum Way { blocking_call, blocking_group, patient_group, request_wait };
    for (const Way way : {blocking_call, blocking_group, patient_group, request_wait}) {
        for (const bool same_communicator : {true, false}) {
            CAPTURE(way);
            CAPTURE(same_communicator);
            harness::run({.size = 2, .environment = {{"COMM_TIMEOUT", "30"}}}, [&](Rank& self) {
                comm_t comm = self.comm;
                if (!same_communicator) REQUIRE_OK(comm_split(self.comm, 0, 0, &comm, nullptr));
                int32_t value = 0;
                const auto receive = [&] { return comm_recv(&value, 1, COMM_INT32, 1 - self.rank, 0, comm, nullptr); };
                const auto await_answer = [&] {
                    if (way != blocking_call) CHECK(comm_group_start() == COMM_OK);
                    CHECK(receive() == COMM_OK);
                    comm_request_t request = nullptr;
                    if (way == blocking_group) CHECK(comm_group_end(nullptr) == COMM_OK);
                    if (way == patient_group) CHECK(comm_group_end_here(&request, 600) == COMM_OK);
                    if (way == request_wait) CHECK(comm_group_end(&request) == COMM_OK);
                    if (request != nullptr) finish(request);
                };
                const auto ask = [&] { CHECK(send_to(1, comm) == COMM_OK); };
                with_callbacks(self, await_answer, ask, [&] {
                    REQUIRE_OK(receive());
                    REQUIRE_OK(send_to(0, comm));
                });
                CHECK(value == 1);
                if (!same_communicator) REQUIRE_OK(comm_destroy(comm));
            });
        }
    }
}

TEST_CASE("a callback whose calls do not block is not overtaken") {
    harness::run({2}, [](Rank& self) {
        comm_t comm = nullptr;  // is idle, so the callback's own thread drives it
        REQUIRE_OK(comm_split(self.comm, 0, 0, &comm, nullptr));
        constexpr int calls = 200;
        std::atomic<int> made = 0;
        int32_t value = 0;
        const auto make_calls = [&] {
            std::this_thread::sleep_for(50ms);  // so that the next callback is queued
            for (; made < calls; ++made) {
                comm_request_t request = nullptr;
                int done = 0;
                CHECK(comm_group_start() == COMM_OK);
                CHECK(send_to(1, comm) == COMM_OK);
                CHECK(comm_group_end_here(&request, 0) == COMM_OK);
                CHECK(comm_test(request, &done) == COMM_OK);
                CHECK(comm_request_free(request) == COMM_OK);
            }
        };
        const auto check_order = [&] { CHECK(made == calls); };
        with_callbacks(self, make_calls, check_order, [&] {
            for (int call = 0; call < calls; ++call) REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 0, 0, comm, nullptr));
        });
        REQUIRE_OK(comm_destroy(comm));
    });
}

TEST_CASE("a callback that destroys its communicator waits for the one that it overtook") {
    harness::run({2}, [](Rank& self) {
        std::atomic<bool> first_returned = false;
        const auto first = [&] {
            int32_t value = 0;
            CHECK(comm_recv(&value, 1, COMM_INT32, 1, 0, self.comm, nullptr) == COMM_OK);
            std::this_thread::sleep_for(100ms);
            first_returned = true;
        };
        const auto destroy = [&] {
            CHECK(send_to(1, self.comm) == COMM_OK);
            CHECK(comm_destroy(self.comm) == COMM_OK);
            CHECK(first_returned);
        };
        with_callbacks(self, first, destroy, [&] {
            int32_t value = 0;
            REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 0, 0, self.comm, nullptr));
            REQUIRE_OK(send_to(0, self.comm));
            REQUIRE_OK(comm_destroy(self.comm));
        });
        self.comm = nullptr;
    });
}
