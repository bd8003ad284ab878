// Whole jobs over RDMA, through the public API. Needs the machine of tests/softroce/run.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <span>
#include <thread>
#include <vector>

#include "tests/harness/ranks.hpp"
#include "tests/transport/rdma/guest.hpp"

namespace {

using doctest::Contains;
using harness::Environment;
using harness::Process;
using harness::Rank;

constexpr size_t mib = size_t{1} << 20;
constexpr size_t packet = 4096;

harness::Job job(int size, const char* transports = "rdma") {
    return {.size = size, .environment = {{"COMM_TRANSPORTS", transports}}};
}

// Rank 0 is at one end of the cable and rank 1 at the other.
harness::Job job_on_cable(const std::string& other_devices = "") {
    harness::Job made = job(2);
    made.environment["COMM_IB_TIMEOUT"] = "15";
    made.environment_of = [=](int rank) {
        return Environment{{"COMM_IB_HCA", fmt::format("{}rxe{}", other_devices, 2 + rank)}};
    };
    return made;
}

// As harness::run, but the body sees the rank's log, and `before` runs before init.
void run_logged(const harness::Job& job, const std::function<void(Rank&, const guest::Log&)>& body,
                const std::function<void(int rank)>& before = {}) {
    harness::run_processes(job, [&](Process& process) {
        const guest::Log log;
        if (before) before(process.rank);
        Rank self{process};
        const comm_bootstrap_t bootstrap = self.bootstrap();
        REQUIRE_OK(comm_init_custom(&self.comm, &bootstrap, nullptr));
        body(self, log);
        comm_destroy(self.comm);
    });
}

bool anyone_logged(Rank& self, const guest::Log& log, const char* words) {
    return std::ranges::count(self.allgather(log.text() == Contains(words) ? 1 : 0), 1) > 0;
}

void check_sum(const Rank& self, std::span<int> send, std::span<int> receive) {
    for (size_t i = 0; i < send.size(); ++i) send[i] = static_cast<int>(i) + self.rank;
    REQUIRE_OK(comm_allreduce(send.data(), receive.data(), send.size(), COMM_INT32, COMM_SUM, self.comm, nullptr));
    size_t wrong = 0;
    for (size_t i = 0; i < send.size(); ++i) {
        wrong += receive[i] != static_cast<int>(i) * self.size + self.size * (self.size - 1) / 2 ? 1U : 0U;
    }
    REQUIRE(wrong == 0);
}

void check_sum(const Rank& self, size_t bytes) {
    std::vector<int> data(bytes / sizeof(int));
    check_sum(self, data, data);
}

std::span<int> from_pool(size_t bytes) {
    void* memory = nullptr;
    REQUIRE_OK(comm_mem_alloc(bytes, COMM_HOST, &memory));
    return {static_cast<int*>(memory), bytes / sizeof(int)};
}

uint64_t total(const Rank& self, uint64_t comm_counters_t::* counter) {
    uint64_t sum = 0;
    for (int peer = 0; peer < self.size; ++peer) {
        comm_counters_t counters{};
        counters.size = sizeof counters;
        if (peer != self.rank) REQUIRE_OK(comm_get_counters(self.comm, peer, &counters));
        sum += counters.*counter;
    }
    return sum;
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

comm_status_t sum_until_failure(const Rank& self, std::span<int> data) {
    comm_status_t status = COMM_OK;
    for (int call = 0; call < 10000 && status == COMM_OK; ++call) {
        status = comm_allreduce(data.data(), data.data(), data.size(), COMM_INT32, COMM_SUM, self.comm, nullptr);
    }
    return status;
}

void check_left_alone(std::span<int> data) {
    std::ranges::fill(data, -1);
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    CHECK(std::ranges::count(data, -1) == std::ssize(data));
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

TEST_CASE("a small allreduce costs one write for each peer and round") {
    constexpr size_t calls = 200;
    for (const int size : {2, 4}) {
        harness::run(job(size), [](Rank& self) {
            // The kernel counts each write with an immediate as a receive.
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
    const auto body = [](Rank& self, const guest::Log& log) {
        check_tcp_to_rank_1_alone(self);
        if (self.rank == 1) CHECK(log.text() == Contains("the memlock limit is 64 KiB (raise it with ulimit -l)"));
    };
    run_logged(job(3, "rdma,tcp"), body, [](int rank) {
        if (rank == 1) limit_memlock(64 << 10);
    });
}

TEST_CASE("a pool buffer beyond the memlock limit still goes by RDMA") {
    const auto body = [](Rank& self, const guest::Log& log) {
        const std::span<int> data = from_pool(8 * mib);
        check_sum(self, data, data);
        CHECK(comm_get_transport(self.comm, 1 - self.rank) == std::string("rdma"));
        if (self.rank == 1) CHECK(log.text() == Contains("ulimit -l); copying that buffer through frames"));
    };
    run_logged(job(2, "rdma,tcp"), body, [](int rank) {
        if (rank == 1) limit_memlock(8 * mib);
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

TEST_CASE_FIXTURE(guest::Cable, "a queue pair that fails in mid-call gives both ranks an error that names the port") {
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

TEST_CASE_FIXTURE(guest::Cable, "a port that goes down is logged, and small calls go on without it") {
    run_logged(job_on_cable("rxe0,"), [](Rank& self, const guest::Log& log) {
        if (self.rank == 0) unplug();
        self.barrier();
        for (int call = 0; !anyone_logged(self, log, "reports: port error"); ++call) {
            REQUIRE(call < 1000);
            // Events are read by a rank that sleeps.
            if (self.rank == call % 2) std::this_thread::sleep_for(std::chrono::milliseconds(50));
            REQUIRE_OK(comm_barrier(self.comm));
        }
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
