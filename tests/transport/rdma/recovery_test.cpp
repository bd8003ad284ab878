// A job outlives a link. Needs four cards of tests/softroce/fabric in slow motion, where a large call lasts long enough
// for a fault to land in its middle.
#include <algorithm>
#include <vector>

#include "tests/transport/rdma/jobs.hpp"
#include "tests/transport/rdma/shim.hpp"
#include "tests/transport/rdma/switch.hpp"

using namespace rdma_jobs;
using guest::Switch;

TEST_SUITE_BEGIN("recovery");

namespace {

// A path is given up after seven tries of 0.27 s.
harness::Job with_short_retries(harness::Job job) {
    job.environment["COMM_IB_TIMEOUT"] = "16";
    return job;
}

// Rank 0 does `fault` when `card` has sent a little of the call.
comm_status_t sum_with_fault(const Rank& self, std::span<int> data, int card, std::function<void()> fault) {
    fill_for_sum(self.comm, data);
    const std::jthread saboteur =
        self.rank == 0 ? Switch::after_sending(card, 256 * kib, std::move(fault)) : std::jthread();
    return sum(self.comm, data, data);
}

void check_sum_with_fault(const Rank& self, std::span<int> data, int card, std::function<void()> fault) {
    REQUIRE_OK(sum_with_fault(self, data, card, std::move(fault)));
    check_summed(self.comm, data);
}

void check_one_warning(const guest::Log& log, const std::string& transport) {
    const std::vector<std::string> warnings = log.lines_with("going on over");
    REQUIRE(warnings.size() == 1);
    CHECK(warnings[0].find("failed") != std::string::npos);
    CHECK(warnings[0].find("going on over " + transport) != std::string::npos);
}

// Makes calls until every rank says that `done`.
void sum_until(Rank& self, size_t bytes, const char* what, const std::function<bool()>& done) {
    await(what, [&] {
        check_sum(self, bytes);
        return std::ranges::count(self.allgather(done() ? 1 : 0), 1) == self.size;
    });
}

TEST_CASE_FIXTURE(Switch, "when either rail of two dies in mid-call, the other takes over with one warning") {
    int card = 0;
    SUBCASE("the first") { card = 0; }
    SUBCASE("the second") { card = 3; }
    run_logged(job_on_switch(2, 2, "rdma,tcp"), [&](Rank& self, const guest::Log& log) {
        check_sum(self, mib / 4);
        check_sum_with_fault(self, from_pool(4 * mib), card, [&] { unplug(card); });
        check_message(self.comm);
        REQUIRE_OK(comm_barrier(self.comm));
        CHECK(transport_to(self, 1 - self.rank) == "rdma");
        check_one_warning(log, "rdma");
    });
}

TEST_CASE_FIXTURE(Switch, "when a rail silently loses its packets in mid-call, the other takes over") {
    run_logged(with_short_retries(job_on_switch(2, 2, "rdma")), [](Rank& self, const guest::Log& log) {
        check_sum(self, mib / 4);
        std::vector<int> data(4 * mib / sizeof(int));
        check_sum_with_fault(self, data, 0, [] { lose_packets(0); });
        CHECK(log.text() == Contains("going on over rdma"));
    });
}

TEST_CASE_FIXTURE(Switch, "a rail carries data again when its cable is back") {
    run_logged(job_on_switch(2, 2, "rdma"), [](Rank& self, const guest::Log& /*log*/) {
        check_sum(self, mib / 4);
        check_sum_with_fault(self, from_pool(2 * mib), 1, [] { unplug(1); });
        self.barrier();
        const size_t before = bytes_sent(1);
        if (self.rank == 0) plug(1);
        sum_until(self, mib, "the rail to be used", [&] { return bytes_sent(1) > before + 256 * kib; });
    });
}

TEST_CASE_FIXTURE(Switch, "when the only card dies, TCP takes over with one warning until the port is back") {
    run_logged(job_on_switch(2, 1, "rdma,tcp"), [](Rank& self, const guest::Log& log) {
        const int peer = 1 - self.rank;
        check_message(self.comm);
        check_sum_with_fault(self, from_pool(2 * mib), 1, [] { unplug(1); });
        check_message(self.comm);
        CHECK(transport_to(self, peer) == "tcp");
        self.barrier();

        if (self.rank == 0) plug(1);
        sum_until(self, 4 * kib, "the return to rdma", [&] { return transport_to(self, peer) == "rdma"; });
        const size_t before = bytes_sent(self.rank);
        check_sum(self, mib);
        CHECK(bytes_sent(self.rank) - before >= mib / 2);
        check_message(self.comm);
        check_one_warning(log, "tcp");
    });
}

TEST_CASE_FIXTURE(Switch, "with no other transport, a call outlasts a cable that is out for less than the retry time") {
    run_logged(job_on_switch(2, 1, "rdma"), [](Rank& self, const guest::Log& /*log*/) {
        check_sum(self, 8);
        check_sum_with_fault(self, from_pool(2 * mib), 1, [] {
            unplug(1);
            std::this_thread::sleep_for(2s);
            plug(1);
        });
    });
}

// The harness's timeout is two minutes, so any other status is prompt.
TEST_CASE_FIXTURE(Switch, "when every path is cut, both ranks get an error that names a port, and keep their buffers") {
    run_logged(with_short_retries(job_on_switch(2, 2, "rdma")), [](Rank& self, const guest::Log& /*log*/) {
        check_sum(self, mib / 4);
        const std::span<int> data = from_pool(4 * mib);
        const comm_status_t status = sum_with_fault(self, data, 0, [] {
            unplug(2);
            unplug(3);
        });
        REQUIRE_ERROR(status, status == COMM_ERR_SYSTEM ? status : COMM_ERR_PEER_LOST, "nic");
        // A queue pair that was left alive would retransmit into the buffer now.
        check_left_alone(data, [&] {
            plug(2 + self.rank);
            std::this_thread::sleep_for(2s);
        });
    });
}

TEST_CASE_FIXTURE(Switch, "a small send that was lost is replayed, though its sender makes no further call") {
    harness::Job two = job_on_switch(2, 1, "rdma,tcp");
    std::function<void()> fault = [] {};
    SUBCASE("the sender's cable is pulled") {
        fault = [] { unplug(0); };
    }
    SUBCASE("the receiver's cable is pulled") {
        fault = [] { unplug(1); };
    }
    SUBCASE("the sender's queue pairs fail") {
        fault = [] {
            shim::break_every_queue_pair();
            carry_packets(0);
        };
    }
    SUBCASE("the sender's card runs out of retries") { two = with_short_retries(two); }
    run_logged(two, [&](Rank& self, const guest::Log& /*log*/) {
        check_message(self.comm);
        self.barrier();
        int value = self.rank == 0 ? 42 : 0;
        if (self.rank == 0) {
            lose_packets(0);
            REQUIRE_OK(comm_send(&value, 1, COMM_INT32, 1, 0, self.comm, nullptr));
            fault();
        } else {
            REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 0, 0, self.comm, nullptr));
            CHECK(value == 42);
        }
        self.barrier();
        check_message(self.comm);  // which a second copy of the message would spoil
    });
}

TEST_CASE_FIXTURE(Switch, "a message that was lost is replayed before its sender's destroy returns") {
    harness::run(job_on_switch(2, 1, "rdma,tcp"), [](Rank& self) {
        check_message(self.comm);
        self.barrier();
        int value = self.rank == 0 ? 42 : 0;
        if (self.rank == 0) {
            lose_packets(0);
            REQUIRE_OK(comm_send(&value, 1, COMM_INT32, 1, 0, self.comm, nullptr));
            unplug(0);
        } else {
            REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 0, 0, self.comm, nullptr));
            CHECK(value == 42);
        }
    });
}

TEST_CASE_FIXTURE(Switch, "a dead fabric is waited for once, not by every link") {
    constexpr auto retry_time = 7 * 268ms;
    constexpr int communicators = 16;
    lose_packets(0);
    run_logged(with_short_retries(job_on_switch(2, 1, "rdma,tcp")), [&](Rank& self, const guest::Log& /*log*/) {
        check_sum(self, 8);
        const auto start = std::chrono::steady_clock::now();
        for (int count = 0; count < communicators; ++count) {
            comm_t copy = copy_of(self.comm);
            check_sum(copy, 8);
            check_message(copy);
            CHECK(comm_get_transport(copy, 1 - self.rank) == std::string("tcp"));
            REQUIRE_OK(comm_destroy(copy));
        }
        // Each has two links, so this is a quarter of what their waits would come to.
        CHECK(std::chrono::steady_clock::now() - start < communicators / 2 * retry_time);
    });
}

}  // namespace

TEST_SUITE_END();
