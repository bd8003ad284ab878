// Starts that must work.
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "bootstrap/client.hpp"
#include "lib/net/socket.hpp"
#include "tests/bootstrap/support.hpp"

using namespace support;
using harness::run_processes;

TEST_CASE("with no launcher a process is the only rank") {
    run_processes({.size = 2}, [](Process&) { init_and_check(0, 1); });
}

TEST_CASE("ranks start in any order") {
    for (const int late : {0, 2}) {
        run_processes(by_hand(4, free_port()), [&](Process& self) {
            if (self.rank == late) pause_for(300);
            init_and_check(self.rank, 4);
        });
    }
}

TEST_CASE("a process may init again and again, and keeps no descriptor for it") {
    run_processes(by_hand(3, free_port()), [](Process& self) {
        const auto descriptors = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
        comm_t first = nullptr;
        REQUIRE_OK(comm_init(&first, nullptr));
        init_and_check(self.rank, 3);
        check_and_destroy(first, self.rank, 3);
        const auto before = descriptors();
        for (int i = 0; i < 5; ++i) init_and_check(self.rank, 3);
        CHECK(descriptors() == before);
    });
}

TEST_CASE("a job restarts at once on the same port") {
    const uint16_t port = free_port();
    for (int attempt = 0; attempt < 3; ++attempt) {
        harness::Job job = by_hand(3, port, {{"COMM_ROOT", fmt::format("127.0.0.1:{}", port)}});
        run_processes(job, [](Process& self) { init_and_check(self.rank, 3); });
    }
}

TEST_CASE("a store on MASTER_PORT is sent nothing, and under torchrun is not even dialled") {
    for (const bool torchrun : {true, false}) {
        const comm::Descriptor store = comm::listen_on(0);
        harness::Job job = by_hand(3, comm::port_of(store));
        if (torchrun) job.environment["TORCHELASTIC_RUN_ID"] = "none";
        run_processes(job, [](Process& self) {
            setenv("TORCHELASTIC_RESTART_COUNT", std::to_string(self.rank).c_str(), 1);
            init_and_check(self.rank, 3);
        });
        while (const comm::Descriptor caller = comm::accept_from(store)) {
            CHECK_FALSE(torchrun);
            char byte = 0;
            CHECK(recv(caller.get(), &byte, 1, 0) <= 0);
        }
    }
}

TEST_CASE("the steps of a Slurm job do not mix") {
    const auto environment_of = [](int process) -> harness::Environment {
        return {{"SLURM_PROCID", std::to_string(process % 3)}, {"SLURM_STEP_ID", std::to_string(process / 3)}};
    };
    const harness::Environment job{{"SLURM_JOB_ID", "77"},
                                   {"SLURM_STEP_NUM_TASKS", "3"},
                                   {"SLURM_STEP_TASKS_PER_NODE", "2,1"},
                                   {"SLURM_STEP_NODELIST", "127.0.0.[1-2]"}};
    run_processes({6, job, environment_of}, [](Process& self) { init_and_check(self.rank % 3, 3, 1 + self.rank / 3); });
}

TEST_CASE("two jobs that want one port do not mix") {
    const uint16_t port = free_port();
    run_processes(by_hand(2, {0, 1, 0, 1}, port), [&](Process& self) {
        // Both rank 0s and the second job's rank 1 come while the first job holds the port and lacks a rank 1.
        const int job = self.rank / 2;
        setenv("COMM_JOB_ID", std::to_string(job).c_str(), 1);
        if (self.rank != 0) connect_when_open(port);
        if (self.rank == 1) pause_for(300);
        init_and_check(self.rank % 2, 2, 1 + job);
    });
}

TEST_CASE("other programs' connections to the port change nothing") {
    const uint16_t port = free_port();
    run_processes(by_hand(2, port), [&](Process& self) {
        std::vector<comm::Connection> others;
        if (self.rank == 0) limit_descriptors(64);
        if (self.rank == 1) {
            for (const std::string_view words :
                 {"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "\x10", "\xff\xff\xff\xff"}) {
                others.push_back(connect_when_open(port));
                comm::write_some(others.back().socket(), std::as_bytes(std::span(words)));
            }
            // More than rank 0 has descriptors for.
            while (others.size() < 70) others.push_back(connect_when_open(port));
            connect_when_open(port);
        }
        init_and_check(self.rank, 2);
    });
}

TEST_CASE("a thousand ranks pass through a bootstrap server that has 64 descriptors") {
    constexpr int size = 1001;
    constexpr int per_process = 250;
    const uint16_t port = free_port();
    const auto be_rank = [&](int rank) {
        std::vector<int> all(size);
        const comm::bootstrap::LaunchInfo launch{rank, size, {.job = 1, .names = {"127.0.0.1"}, .ports = {port}}};
        CHECK_NOTHROW(comm::bootstrap::allgather(launch, comm::bytes_of(rank * 7),
                                                 std::as_writable_bytes(std::span(all)), comm::Settings{}));
        CHECK(std::ranges::all_of(all, [next = -7](int value) mutable { return value == (next += 7); }));
    };
    run_processes({.size = 1 + size / per_process}, [&](Process& self) {
        if (self.rank == 0) {
            limit_descriptors(64);
            return be_rank(0);
        }
        std::vector<std::jthread> ranks(per_process);
        for (int rank = self.rank * per_process; auto& thread : ranks) thread = std::jthread(be_rank, rank--);
    });
}

TEST_CASE("any process may make the unique id") {
    for (const int maker : {0, 2, 3}) {
        run_processes({.size = 4}, [&](Process& self) {
            comm_unique_id_t id{};
            if (self.rank == maker) REQUIRE_OK(comm_get_unique_id(&id));
            id = self.allgather(id)[static_cast<size_t>(maker)];
            if (self.rank < 3) {
                comm_t comm = nullptr;
                REQUIRE_OK(comm_init_rank(&comm, 3, &id, self.rank, nullptr));
                check_and_destroy(comm, self.rank, 3);
            }
            self.barrier();
        });
    }
}

TEST_CASE("the threads of one process may be the ranks") {
    run_processes({.size = 1}, [](Process&) {
        comm_unique_id_t id;
        REQUIRE_OK(comm_get_unique_id(&id));
        const auto be_rank = [&](int rank) {
            comm_t comm = nullptr;
            REQUIRE_OK(comm_init_rank(&comm, 2, &id, rank, nullptr));
            check_and_destroy(comm, rank, 2);
        };
        const std::jthread other(be_rank, 1);
        be_rank(0);
    });
}
