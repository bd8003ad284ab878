// Starts that must fail, on every rank and with the cause. The timeout is two minutes unless a test is about it.
#include <linux/tcp.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "bootstrap/client.hpp"
#include "bootstrap/messages.hpp"
#include "bootstrap/server.hpp"
#include "lib/base/hash.hpp"
#include "lib/base/system.hpp"
#include "lib/net/socket.hpp"
#include "tests/bootstrap/support.hpp"

using namespace support;
using namespace comm::bootstrap;
using harness::run_processes;

namespace {

comm_status_t init() {
    comm_t comm = nullptr;
    const comm_status_t status = comm_init(&comm, nullptr);
    CHECK((comm == nullptr) == (status != COMM_OK));
    return status;
}

// Whether a connection of this process to `port` has had more than the server's hello.
bool registered_at(uint16_t port) {
    for (int socket = 0; socket < 100; ++socket) {
        sockaddr_in6 peer{};
        socklen_t peer_length = sizeof peer;
        tcp_info traffic{};
        socklen_t traffic_length = sizeof traffic;
        getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &peer_length);
        getsockopt(socket, IPPROTO_TCP, TCP_INFO, &traffic, &traffic_length);
        if (ntohs(peer.sin6_port) == port && traffic.tcpi_bytes_received > 4 + server_hello(0).size()) return true;
    }
    return false;
}

// Signals the victim once every process waits for the bootstrap server.
std::jthread strike_when_all_wait(Process& self, uint16_t port, int victim, int signal) {
    return std::jthread([&self, port, victim, signal](const std::stop_token& stop) {
        while (!registered_at(port) && !stop.stop_requested()) pause_for(10);
        self.barrier();
        if (self.rank == victim) kill(getpid(), signal);
    });
}

}  // namespace

TEST_CASE("every rank is told which ranks never came") {
    run_processes(by_hand(8, {0, 2, 6}, free_port()), [](Process& self) {
        // The shortest timeout of those present counts for all.
        if (self.rank == 1) setenv("COMM_TIMEOUT", "2s", 1);
        self.barrier();
        REQUIRE_ERROR(init(), COMM_ERR_TIMEOUT, "after 2 s: ranks 1, 3-5, 7 of 8 have not come");
    });
}

TEST_CASE("without rank 0 the others say where they looked for it") {
    const uint16_t port = free_port();
    run_processes(by_hand(3, {1, 2}, port, {{"COMM_TIMEOUT", "300ms"}}), [&](Process&) {
        REQUIRE_ERROR(init(), COMM_ERR_TIMEOUT, "rank 0 has not come", fmt::format("127.0.0.1 port {}", port));
    });
}

TEST_CASE("a name that does not resolve is named" * doctest::skip(!isolated())) {
    run_processes(by_hand(2, {1}, free_port(), {{"COMM_TIMEOUT", "200ms"}, {"MASTER_ADDR", "no..name"}}),
                  [](Process&) { REQUIRE_ERROR(init(), COMM_ERR_TIMEOUT, "no..name does not resolve"); });
}

TEST_CASE("two processes that claim one rank are both named") {
    for (const int twice : {0, 1}) {
        run_processes(by_hand(4, {0, 1, twice, 3}, free_port()), [&](Process& self) {
            self.barrier();
            REQUIRE_ERROR(init(), COMM_ERR_MISMATCH, fmt::format("rank {} is claimed twice", twice),
                          fmt::format("pid {})", self.pid_of(twice)), fmt::format("pid {})", self.pid_of(2)));
        });
    }
}

TEST_CASE("ranks that disagree on their number are told both") {
    run_processes(by_hand(3, free_port()), [](Process& self) {
        if (self.rank == 1) setenv("WORLD_SIZE", "4", 1);
        self.barrier();
        REQUIRE_ERROR(init(), COMM_ERR_MISMATCH, "rank 1 (", "says 3", "says 4");
    });
}

TEST_CASE("a rank of another wire version is named") {
    const uint16_t port = free_port();
    run_processes(by_hand(2, port, {{"COMM_JOB_ID", "job"}}), [&](Process& self) {
        if (self.rank == 0) return REQUIRE_ERROR(init(), COMM_ERR_MISMATCH, "rank 1 (future)", "wire versions", "999");
        comm::Connection connection = connect_when_open(port);
        await_message(connection);
        connection.send(encode(ClientHello{comm::hash("job"), 1, 999, 1, 2, comm::forever, "future", {}}));
        Reply reply;
        while (reply.kind == Reply::Kind::wait) reply = decode_reply(await_message(connection));
        CHECK(reply.status == COMM_ERR_MISMATCH);
    });
}

TEST_CASE("a job whose COMM_ROOT is another job's says so, and leaves that job alone") {
    const uint16_t port = free_port();
    run_processes(by_hand(2, {0, 1, 0, 1}, port, {{"COMM_ROOT", fmt::format("localhost:{}", port)}}),
                  [&](Process& self) {
                      setenv("COMM_JOB_ID", self.rank < 2 ? "first" : "second", 1);
                      // Rank 0 is in init, so the others tell each other by signals that they are done.
                      sigset_t done;
                      sigemptyset(&done);
                      sigaddset(&done, SIGRTMIN);
                      pthread_sigmask(SIG_BLOCK, &done, nullptr);
                      self.barrier();
                      if (self.rank == 1)
                          CHECK(sigwaitinfo(&done, nullptr) + sigwaitinfo(&done, nullptr) == 2 * SIGRTMIN);
                      if (self.rank < 2) return init_and_check(self.rank, 2);
                      connect_when_open(port);
                      if (self.rank == 2) REQUIRE_ERROR(init(), COMM_ERR_SYSTEM, fmt::format("port {} is taken", port));
                      if (self.rank == 3) REQUIRE_ERROR(init(), COMM_ERR_MISMATCH, "another job meets at");
                      kill(self.pid_of(1), SIGRTMIN);
                  });
}

TEST_CASE("a rank that dies while the rest wait is named, and the job can start again at once") {
    const uint16_t port = free_port();
    const Environment one_port{{"COMM_ROOT", fmt::format("localhost:{}", port)}};
    for (const int victim : {0, 2}) {
        harness::Job job = by_hand(4, {0, 1, 2}, port, one_port);
        job.victims = {victim};
        run_processes(job, [&](Process& self) {
            const auto watcher = strike_when_all_wait(self, port, victim, SIGKILL);
            REQUIRE_ERROR(init(), COMM_ERR_PEER_LOST, fmt::format("rank {}", victim), "died or left during init");
        });
        run_processes(by_hand(4, port, one_port), [](Process& self) { init_and_check(self.rank, 4); });
    }
}

TEST_CASE("a frozen rank 0 is named") {
    const uint16_t port = free_port();
    harness::Job job = by_hand(3, {0, 1}, port, {{"COMM_TIMEOUT", "2s"}});
    job.victims = {0};
    run_processes(job, [&](Process& self) {
        self.barrier();
        const auto watcher = strike_when_all_wait(self, port, 0, SIGSTOP);
        REQUIRE_ERROR(init(), COMM_ERR_TIMEOUT, "rank 0, where the ranks meet, is frozen or cut off");
    });
}

TEST_CASE("one rank's bad setting reaches all, and they can try again") {
    for (const int careless : {0, 1}) {
        run_processes(by_hand(3, free_port()), [&](Process& self) {
            if (self.rank == careless) setenv("COMM_TRANSPORTS", "pigeon", 1);
            REQUIRE_ERROR(init(), COMM_ERR_ARGUMENT, "pigeon",
                          self.rank == careless ? "" : fmt::format("rank {}", careless));
            unsetenv("COMM_TRANSPORTS");
            init_and_check(self.rank, 3);
        });
    }
}

TEST_CASE("any descriptor limit gives a communicator or the cure") {
    for (int spare = 1; spare <= 13; spare += 3) {
        const std::string failures =
            harness::failures_of(by_hand(2, free_port(), {{"COMM_TIMEOUT", "2s"}}), [&](Process& self) {
                self.barrier();
                if (self.rank == 0) limit_descriptors(comm::listen_on(0).get() + spare);
                comm_t comm = nullptr;
                const comm_status_t status = comm_init(&comm, nullptr);
                limit_descriptors(1024);
                if (status == COMM_OK) return static_cast<void>(comm_destroy(comm));
                const std::string message = comm_last_error();
                CHECK_MESSAGE(message.find(self.rank == 0 ? "ulimit -n" : "rank 0") != std::string::npos, message);
            });
        CHECK_MESSAGE(failures.empty(), spare, " to spare: ", failures);
    }
}

TEST_CASE("a bootstrap server can stop before any rank has come") {
    run_processes({.size = 1, .watchdog = std::chrono::minutes(1)}, [](Process&) {
        const std::array ports{free_port()};
        auto server = BootstrapServer::start(ports, 1, 0);
        REQUIRE(server != nullptr);
        server.reset();
        CHECK(static_cast<bool>(comm::listen_on(ports.front())));
    });
}

TEST_CASE("ranks hear which rank's server has stopped, and why") {
    const uint16_t port = free_port();
    run_processes({.size = 2}, [&](Process& self) {
        self.barrier();
        const comm::bootstrap::LaunchInfo launch{1, 3, {.job = 1, .names = {"127.0.0.1"}, .ports = {port}}};
        if (self.rank == 0) {
            const auto server = BootstrapServer::start(launch.root.ports, launch.root.job, 2);
            while (!server->has_clients()) pause_for(5);
            return server->set_owners_failure({COMM_ERR_SYSTEM, "its disk is full"});
        }
        const std::string expected =
            fmt::format("rank 2 ({}, pid {}), where the ranks meet, failed in init: its disk is full",
                        comm::host_name(), self.pid_of(0));
        std::array<std::byte, 3> all{};
        CHECK_THROWS_WITH(comm::bootstrap::allgather(launch, std::span(all).first(1), all, {}), expected.c_str());
    });
}

TEST_CASE("a unique id that is damaged, used up or orphaned is refused at once") {
    harness::Job job{.size = 2, .victims = {0}};
    run_processes(job, [](Process& self) {
        comm_unique_id_t id{};
        comm_t comm = nullptr;
        REQUIRE_ERROR(comm_init_rank(&comm, 2, &id, 0, nullptr), COMM_ERR_ARGUMENT, "comm_get_unique_id");
        REQUIRE_ERROR(comm_init_rank(&comm, 2, nullptr, 0, nullptr), COMM_ERR_ARGUMENT, "NULL");
        REQUIRE_ERROR(comm_init(nullptr, nullptr), COMM_ERR_ARGUMENT, "NULL");
        REQUIRE_ERROR(comm_get_unique_id(nullptr), COMM_ERR_ARGUMENT, "NULL");

        REQUIRE_OK(comm_get_unique_id(&id));
        REQUIRE_ERROR(comm_init_rank(&comm, 2, &id, 2, nullptr), COMM_ERR_ARGUMENT);
        REQUIRE_ERROR(comm_init_rank(&comm, COMM_MAX_RANKS + 1, &id, 0, nullptr), COMM_ERR_ARGUMENT);
        REQUIRE_OK(comm_init_rank(&comm, 1, &id, 0, nullptr));
        check_and_destroy(comm, 0, 1);
        REQUIRE_ERROR(comm_init_rank(&comm, 1, &id, 0, nullptr), COMM_ERR_PEER_LOST, "finished with this meeting");

        if (self.rank == 0) REQUIRE_OK(comm_get_unique_id(&id));
        id = self.allgather(id)[0];
        if (self.rank == 0) raise(SIGKILL);
        REQUIRE_ERROR(comm_init_rank(&comm, 2, &id, 1, nullptr), COMM_ERR_PEER_LOST,
                      fmt::format("(pid {})", self.pid_of(0)));
    });
}
