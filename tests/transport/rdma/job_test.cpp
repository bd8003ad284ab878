// Whole jobs over RDMA, through the public API. Needs the machine of tests/softroce/run.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <span>
#include <thread>
#include <vector>

#include "tests/transport/rdma/jobs.hpp"

using namespace rdma_jobs;

TEST_SUITE_BEGIN("job");

namespace {

constexpr size_t packet = 4096;

// Rank 0 is at one end of the cable and rank 1 at the other.
harness::Job job_on_cable(const std::string& other_devices = "") {
    harness::Job made = job(2);
    made.environment["COMM_IB_TIMEOUT"] = "15";
    made.environment_of = [=](int rank) {
        return Environment{{"COMM_IB_HCA", fmt::format("{}rxe{}", other_devices, 2 + rank)}};
    };
    return made;
}

bool anyone_logged(Rank& self, const guest::Log& log, const char* words) {
    return std::ranges::count(self.allgather(log.text() == Contains(words) ? 1 : 0), 1) > 0;
}

// Root may pin any amount, so this also becomes an ordinary user.
void limit_memlock(rlim_t bytes) {
    const rlimit limit{bytes, bytes};
    REQUIRE(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    REQUIRE(setuid(65534) == 0);
}

void check_tcp_to_rank_1_alone(const Rank& self) {
    std::vector<char> blocks(2 * static_cast<size_t>(self.size));
    REQUIRE_OK(comm_alltoall(blocks.data(), &blocks[blocks.size() / 2], 1, COMM_INT8, self.comm, nullptr));
    check_sum(self, mib);
    for (int peer = 0; peer < self.size; ++peer) {
        if (peer == self.rank) continue;
        CHECK(comm_get_transport(self.comm, peer) == std::string(self.rank == 1 || peer == 1 ? "tcp" : "rdma"));
    }
}

// Does `fault` a moment into the calls that follow.
std::jthread soon(std::function<void()> fault) {
    return std::jthread([fault = std::move(fault)] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        fault();
    });
}

TEST_CASE("the kernel counts a large broadcast's packets, half on each rail") {
    for (const bool pooled : {false, true}) {
        CAPTURE(pooled);
        const size_t before[] = {guest::statistic("rxe0", "rcvd_pkts"), guest::statistic("rxe1", "rcvd_pkts")};
        harness::run(job(2), [&](Rank& self) {
            std::vector<int> own(pooled ? 0 : 8 * mib / sizeof(int));
            const std::span<int> data = pooled ? from_pool(8 * mib) : own;
            std::ranges::fill(data, self.rank + 5);
            REQUIRE_OK(comm_broadcast(data.data(), data.data(), data.size(), COMM_INT32, 0, self.comm, nullptr));
            CHECK(std::ranges::count(data, 5) == std::ssize(data));
        });
        const size_t first = guest::statistic("rxe0", "rcvd_pkts") - before[0];
        const size_t second = guest::statistic("rxe1", "rcvd_pkts") - before[1];
        CHECK(first + second >= 8 * mib / packet);
        CHECK(std::min(first, second) >= 3 * mib / packet);
    }
}

TEST_CASE("a small allreduce costs one message for each peer and round") {
    constexpr size_t calls = 200;
    for (const int size : {2, 4}) {
        harness::run(job(size), [](Rank& self) {
            const auto count = [&] {
                REQUIRE_OK(comm_barrier(self.comm));
                self.barrier();
                const size_t landed = self.rank == 0 ? guest::statistic("rxe0", "rdma_recvs") : 0;
                self.barrier();
                return landed;
            };
            check_sum(self, 8);
            REQUIRE(comm_get_algorithm(self.comm) == std::string("one_shot"));
            const auto ranks = static_cast<size_t>(self.size);
            const size_t peers = ranks - 1;
            const size_t landed_before = count();
            const uint64_t before = total(self, &comm_counters_t::messages_sent);
            for (size_t call = 0; call < calls; ++call) check_sum(self, 8);
            CHECK(total(self, &comm_counters_t::messages_sent) - before == calls * peers);
            const size_t landed = count() - landed_before;
            if (self.rank != 0) return;
            CHECK(landed >= ranks * peers * calls);
            CHECK(landed <= ranks * peers * (calls + 1));  // with the barrier
        });
    }
}

TEST_CASE("a pool allreduce copies nothing through frames") {
    for (const int size : {2, 3}) {
        harness::run(job(size), [](Rank& self) {
            const std::span<int> data = from_pool(4 * mib);
            check_sum(self, from_pool(4 * mib), data);
            check_sum(self, data, data);
            CHECK(total(self, &comm_counters_t::bytes_sent) >= 8 * mib);
            CHECK(total(self, &comm_counters_t::bytes_copied) == 0);
        });
    }
}

TEST_CASE("only the pairs of a rank without a device fall back to TCP") {
    harness::Job three = job(3, "rdma,tcp");
    three.environment_of = [](int rank) { return rank == 1 ? Environment{{"COMM_IB_HCA", "^rxe"}} : Environment{}; };
    run_logged(three, [](Rank& self, const guest::Log& log) {
        check_tcp_to_rank_1_alone(self);
        if (self.rank == 1) CHECK(log.text() == Contains("COMM_IB_HCA=^rxe takes no RDMA port"));
    });
}

TEST_CASE("only the pairs of a rank with a memlock limit of 64 KiB fall back to TCP") {
    harness::Job three = job(3, "rdma,tcp");
    three.prepare = [](int rank) {
        if (rank == 1) limit_memlock(64 * kib);
    };
    run_logged(three, [](Rank& self, const guest::Log& log) {
        check_tcp_to_rank_1_alone(self);
        if (self.rank == 1) CHECK(log.text() == Contains("the memlock limit is 64 KiB (raise it with ulimit -l)"));
    });
}

TEST_CASE("a pool buffer beyond the memlock limit still goes by RDMA") {
    harness::Job two = job(2, "rdma,tcp");
    two.prepare = [](int rank) {
        if (rank == 1) limit_memlock(8 * mib);
    };
    run_logged(two, [](Rank& self, const guest::Log& log) {
        const std::span<int> data = from_pool(8 * mib);
        check_sum(self, data, data);
        CHECK(comm_get_transport(self.comm, 1 - self.rank) == std::string("rdma"));
        if (self.rank == 1) CHECK(log.text() == Contains("ulimit -l); copying that buffer through frames"));
    });
}

TEST_CASE_FIXTURE(guest::Cable, "each rank finds its usable GID at its own index") {
    harness::Job two = job_on_cable();
    two.environment["COMM_DEBUG"] = "info";
    run_logged(two, [](Rank& self, const guest::Log& log) {
        check_sum(self, mib);
        CHECK(log.text() == Contains(self.rank == 0 ? "GID index 1" : "GID index 2"));
    });
    CHECK(guest::statistic("rxe3", "rcvd_pkts") >= mib / packet);
}

TEST_CASE_FIXTURE(guest::Cable, "a second rail that carries nothing is left out") {
    lose_every_packet();
    run_logged(job_on_cable("rxe0,"), [](Rank& self, const guest::Log& log) {
        for (int call = 0; !anyone_logged(self, log, "goes without that rail"); ++call) {
            REQUIRE(call < 1000);
            check_sum(self, mib / 4);
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
        }
        check_sum(self, mib);
    });
}

TEST_CASE_FIXTURE(guest::Cable, "a pair whose only rail carries nothing falls back to TCP") {
    lose_every_packet();
    harness::Job two = job_on_cable();
    two.environment["COMM_TRANSPORTS"] = "rdma,tcp";
    run_logged(two, [](Rank& self, const guest::Log& /*log*/) { check_tcp_to_rank_1_alone(self); });
}

TEST_CASE_FIXTURE(guest::Cable, "when the only path fails in mid-call, both ranks get an error that names the port") {
    void (*fault)() = nullptr;
    SUBCASE("packets are lost") { fault = lose_every_packet; }
    SUBCASE("the port goes down") { fault = unplug; }
    harness::run(job_on_cable(), [&](Rank& self) {
        const std::span<int> data = from_pool(mib);
        check_sum(self, data, data);
        const std::jthread saboteur = soon([&] {
            if (self.rank == 0) fault();
        });
        const comm_status_t status = sum_until_failure(self, data);
        const doctest::String error = comm_last_error();
        CHECK((status == COMM_ERR_PEER_LOST || status == COMM_ERR_SYSTEM));
        CHECK(error == Contains(" on rxe"));
        check_left_alone(data);
    });
}

TEST_CASE_FIXTURE(guest::Cable, "a port that goes down between calls is logged, and small calls go on without it") {
    run_logged(job_on_cable("rxe0,"), [](Rank& self, const guest::Log& log) {
        check_sum(self, 8);
        if (self.rank == 0) unplug();
        await("the warning", [&] {
            check_sum(self, 8);
            return anyone_logged(self, log, "went down); going on over rdma");
        });
        check_sum(self, 8);
    });
}

TEST_CASE("a killed rank is named by every survivor, and nothing writes their buffers afterwards") {
    harness::Job three = job(3);
    three.victims = {1};
    harness::run(three, [](Rank& self) {
        const std::span<int> data = from_pool(mib);
        check_sum(self, data, data);
        self.barrier();
        const std::jthread killer = soon([&] {
            if (self.rank == 1) kill(getpid(), SIGKILL);
        });
        REQUIRE_ERROR(sum_until_failure(self, data), COMM_ERR_PEER_LOST, "rank 1");
        check_left_alone(data);
    });
}

TEST_CASE("a barrier after calls that differ is a mismatch") {
    harness::run(job(2), [](Rank& self) {
        int value = 0;
        // Each takes itself for the root, so both only send.
        const comm_status_t first = comm_broadcast(&value, &value, 1, COMM_INT32, self.rank, self.comm, nullptr);
        REQUIRE_ERROR(first == COMM_OK ? comm_barrier(self.comm) : first, COMM_ERR_MISMATCH, "broadcast");
    });
}

}  // namespace

TEST_SUITE_END();
