// Receives from any source, of shorter messages, and standing ones.
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <tuple>
#include <utility>

#include "tests/api/helpers.hpp"

namespace receives {
namespace {

using namespace std::chrono_literals;
using harness::Rank;
using Ints = std::vector<int32_t>;

constexpr unsigned shorter = COMM_RECV_SHORTER;
constexpr unsigned standing = COMM_RECV_STANDING;
constexpr int any = COMM_ANY_SOURCE;

void send(const Ints& values, int peer, int tag, comm_t comm) {
    REQUIRE_OK(comm_send(values.data(), values.size(), COMM_INT32, peer, tag, comm, nullptr));
}

struct Receive {
    explicit Receive(size_t count = 1) : values(count, -1) {}

    comm_status_t make(int source, int tag, unsigned flags, comm_t comm) {
        return comm_recv_with(values.data(), values.size(), COMM_INT32, source, tag, flags, &received, comm, nullptr);
    }
    void start(int source, int tag, unsigned flags, comm_t comm) {
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(make(source, tag, flags, comm));
        REQUIRE_OK(comm_group_end(&request));
    }

    Ints values;
    comm_received_t received{-1, 0};
    comm_request_t request = nullptr;
};

std::chrono::microseconds processor_time() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return std::chrono::seconds(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           std::chrono::microseconds(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

TEST_CASE("a receive from any source takes each sender's messages in order, with their lengths, while senders leave") {
    constexpr std::array<size_t, 6> counts{0, 1, 100, 8192, 8193, 300'000};
    run_on_shm_and_tcp({.size = 4}, [&](Rank& self) {
        if (self.rank != 0) {
            if (self.rank == 3) std::this_thread::sleep_for(700ms);  // until the others have long gone
            for (const size_t count : counts) send(Ints(count, self.rank), 0, 7, self.comm);
            return;
        }
        std::array<size_t, 4> taken{};
        for (size_t i = 0; i < 3 * counts.size(); ++i) {
            Receive receive(counts.back() + 1);
            REQUIRE_OK(receive.make(any, 7, shorter, self.comm));
            const size_t count = counts.at(taken.at(static_cast<size_t>(receive.received.source))++);
            CHECK(receive.received.bytes == 4 * count);
            Ints expected(count, receive.received.source);
            expected.resize(receive.values.size(), -1);
            CHECK((receive.values == expected));
        }
        CHECK(taken == std::array<size_t, 4>{0, 6, 6, 6});
        REQUIRE_ERROR(Receive().make(any, 7, 0, self.comm), COMM_ERR_PEER_LOST, "destroyed", "from any rank");
    });
}

TEST_CASE("a message goes to the earliest receive that it matches, and a receive takes the earliest message") {
    run_on_shm_and_tcp({.size = 3}, [](Rank& self) {
        std::array<Receive, 5> receives;
        if (self.rank == 0) {
            receives[0].start(1, 0, 0, self.comm);
            receives[1].start(any, 0, standing, self.comm);
            receives[2].start(1, 0, standing, self.comm);
            receives[3].start(any, 0, 0, self.comm);
            receives[4].start(any, 9, 0, self.comm);
        }
        REQUIRE_OK(comm_barrier(self.comm));
        for (int32_t i = 0; i < 4 && self.rank == 1; ++i) send({i}, 0, 0, self.comm);
        if (self.rank == 0) send({4}, 0, 9, self.comm);
        for (size_t i = 0; i < receives.size() && self.rank == 0; ++i) {
            finish(receives[i].request);
            CHECK(receives[i].values[0] == i);
            CHECK(receives[i].received.source == (i < 4 ? 1 : 0));
        }

        for (const int sender : {2, 1}) {
            if (self.rank == sender) send({sender}, 0, 1, self.comm);
            if (self.rank == sender) send({0}, 0, 2, self.comm);
            if (self.rank == 0) REQUIRE_OK(Receive().make(sender, 2, 0, self.comm));
            REQUIRE_OK(comm_barrier(self.comm));
        }
        for (const int sender : {2, 1}) {
            if (self.rank != 0) continue;
            REQUIRE_OK(receives[0].make(any, 1, 0, self.comm));
            CHECK(receives[0].received.source == sender);
        }
    });
}

TEST_CASE("a recorded receive reports each start's message") {
    harness::run({.size = 3}, [](Rank& self) {
        Receive receive(4);
        comm_persistent_t recorded = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(receive.make(any, 0, shorter, self.comm));
        REQUIRE_OK(comm_group_end_persistent(&recorded));
        for (const int sender : {2, 1, 2}) {
            if (self.rank == sender) send(Ints(static_cast<size_t>(sender)), 0, 0, self.comm);
            if (self.rank == 0) REQUIRE_OK(comm_start(recorded, nullptr));
            if (self.rank == 0)
                CHECK(
                    (receive.received.source == sender && receive.received.bytes == 4U * static_cast<size_t>(sender)));
            REQUIRE_OK(comm_barrier(self.comm));
        }
        REQUIRE_OK(comm_persistent_free(recorded));
    });
}

TEST_CASE("a longer message is a mismatch, and so is a shorter one unless the receive accepts it") {
    for (const unsigned flags : {0U, shorter}) {
        harness::run({.size = 3}, [&](Rank& self) {
            REQUIRE_ERROR(Receive().make(-2, 0, 0, self.comm), COMM_ERR_ARGUMENT, "source is -2");
            REQUIRE_ERROR(Receive().make(0, 0, 4, self.comm), COMM_ERR_ARGUMENT, "flags is 0x4");
            REQUIRE_ERROR(comm_recv(nullptr, 0, COMM_INT32, any, 0, self.comm, nullptr), COMM_ERR_ARGUMENT, "peer");
            self.barrier();
            if (self.rank == 2) send(Ints(flags == shorter ? 3 : 1), 0, 5, self.comm);
            if (self.rank == 0) {
                REQUIRE_ERROR(Receive(2).make(any, 5, flags, self.comm), COMM_ERR_MISMATCH, "tag 5 differs: rank 2",
                              flags == shorter ? "recv(up to 2 x int32 from any rank)" : "recv(2 x int32 from any");
            }
            sleep_until([&] { return comm_async_error(self.comm) != COMM_OK; });
        });
    }
}

TEST_CASE("a standing receive outlasts the timeout and costs no processor time, unless it is waited for that long") {
    harness::run({.size = 3}, [](Rank& self) {
        std::array<Receive, 3> receives;
        int done = 0;
        if (self.rank == 0) {
            receives[0].start(1, 0, standing, self.comm);
            receives[1].start(any, 1, standing, self.comm);
            receives[2].start(2, 2, standing, self.comm);
            REQUIRE_OK(comm_set_timeout(self.comm, 0.6));
            REQUIRE_OK(comm_wait_for(receives[0].request, 0.3, &done));
            const auto before = processor_time();
            for (int i = 0; i < 12; ++i) {
                std::this_thread::sleep_for(100ms);
                REQUIRE_OK(comm_test(receives[1].request, &done));
            }
            CHECK(processor_time() - before < 300ms);
            REQUIRE_OK(comm_set_timeout(self.comm, 0));
        }
        require_usable(self.comm);
        if (self.rank != 0) send({self.rank}, 0, self.rank - 1, self.comm);
        if (self.rank == 0) {
            finish(receives[0].request);
            finish(receives[1].request);
            CHECK((receives[0].values[0] == 1 && receives[1].received.source == 2));
            REQUIRE_OK(comm_set_timeout(self.comm, 0.6));
            const auto start = std::chrono::steady_clock::now();
            while (comm_wait_for(receives[2].request, 0.05, &done) == COMM_OK) REQUIRE(done == 0);
            CHECK(std::chrono::steady_clock::now() - start >= 550ms);
            REQUIRE_ERROR(comm_wait(receives[2].request), COMM_ERR_TIMEOUT, "recv(1 x int32 from rank 2) with tag 2");
            REQUIRE_OK(comm_request_free(receives[2].request));
        }
        sleep_until([&] { return comm_async_error(self.comm) != COMM_OK; });
    });
}

TEST_CASE("a receive from any source times out") {
    harness::run({.size = 3}, [](Rank& self) {
        REQUIRE_OK(comm_set_timeout(self.comm, 0.3));
        if (self.rank == 0)
            REQUIRE_ERROR(Receive().make(any, 3, 0, self.comm), COMM_ERR_TIMEOUT,
                          "from any rank) with tag 3 timed out");
        sleep_until([&] { return comm_async_error(self.comm) != COMM_OK; });
    });
}

TEST_CASE("a standing receive survives its source's destroy, and its own cancels it") {
    run_on_shm_and_tcp({.size = 2}, [](Rank& self) {
        if (self.rank == 1) return send({1}, 0, 1, self.comm);
        std::array<Receive, 2> receives;
        receives[0].start(1, 0, standing, self.comm);
        receives[1].start(any, 0, standing, self.comm);
        REQUIRE_OK(Receive().make(1, 1, 0, self.comm));
        std::this_thread::sleep_for(700ms);
        REQUIRE_OK(comm_async_error(self.comm));
        REQUIRE_OK(comm_destroy(std::exchange(self.comm, nullptr)));
        for (const Receive& receive : receives) {
            REQUIRE_ERROR(comm_wait(receive.request), COMM_ERR_ABORTED, "cancelled");
            REQUIRE_OK(comm_request_free(receive.request));
        }
    });
}

TEST_CASE("a standing receive fails when a rank dies") {
    harness::run({.size = 2, .victims = {1}}, [](Rank& self) {
        Receive receive;
        if (self.rank == 0) receive.start(any, 0, standing, self.comm);
        self.barrier();
        if (self.rank == 1) std::ignore = std::raise(SIGKILL);
        int done = 0;
        sleep_until([&] { return comm_test(receive.request, &done) != COMM_OK; });
        REQUIRE_ERROR(comm_wait(receive.request), COMM_ERR_PEER_LOST, "rank 1");
        REQUIRE_OK(comm_request_free(receive.request));
    });
}

TEST_CASE("waits for receives that only one rank could end are a deadlock, whether standing or from any source" *
          doctest::test_suite("one thread")) {
    harness::run({.size = 2, .environment = {{"COMM_TIMEOUT", "200s"}}}, [](Rank& self) {
        Receive receive;
        receive.start(self.rank == 0 ? any : 0, 0, self.rank == 0 ? 0 : standing, self.comm);
        REQUIRE_ERROR(comm_wait(receive.request), COMM_ERR_TIMEOUT, "deadlock", "from any rank", "from rank 0");
        REQUIRE_OK(comm_request_free(receive.request));
    });
}

}  // namespace
}  // namespace receives
