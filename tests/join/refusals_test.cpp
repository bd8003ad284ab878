// Grows and joins that cannot succeed: each says why, and the job goes on.
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "tests/faults/hosts.hpp"
#include "tests/join/support.hpp"

using namespace growing;

TEST_SUITE_BEGIN("refusals");

namespace {

comm_status_t join_by(const std::string& path, comm_config_t config = COMM_CONFIG_INIT) {
    config.job_file = path.c_str();
    Comm comm;
    return comm_join(&comm.handle, &config);
}

uint16_t first_port(const Folder& folder) {
    const std::string file = folder.read();
    return static_cast<uint16_t>(std::stoi(file.substr(file.find("member ") + 7)));
}

// Says `hello` to the first member of the test's own job, and returns all that it answers.
std::string answer_to(const std::string& hello, const Folder& folder) {
    const sockaddr_in where{AF_INET, htons(first_port(folder)), {htonl(INADDR_LOOPBACK)}, {}};
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(connect(connection, reinterpret_cast<const sockaddr*>(&where), sizeof where) == 0);
    REQUIRE(write(connection, hello.data(), hello.size()) == std::ssize(hello));
    std::string answer;
    std::array<char, 1024> block{};
    for (ssize_t length = 0; (length = read(connection, block.data(), block.size())) > 0;)
        answer.append(block.data(), static_cast<size_t>(length));
    close(connection);
    return answer;
}

template <class Number>
std::string bytes(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof number};
}

}  // namespace

TEST_CASE("a wrong token or version is refused at once, with the reason") {
    run(2, {.size = 3}, [](Process& self, Comm& comm, const Folder& folder) {
        if (self.rank == 2) {
            const std::string file = folder.read();
            const std::string token = file.substr(file.find("token ") + 6, 16);
            folder.write(replaced(file, token, "0123456789abcdef"), "other");
            REQUIRE_ERROR(join_by(folder.file("other")), COMM_ERR_ARGUMENT, "refused this process", "token is wrong");
            folder.write(replaced(file, "file 1", "file 2"), "other");
            REQUIRE_ERROR(join_by(folder.file("other")), COMM_ERR_ARGUMENT, "format version 2", folder.file("other"));

            // The hello of another release, in the layout that all keep.
            const std::string hello = std::string("libcomm\0", 8) + bytes(uint32_t{9999}) +
                                      bytes<uint64_t>(std::stoull(token, nullptr, 16)) + bytes(uint32_t{1}) + "x";
            const std::string answer = answer_to(bytes(static_cast<uint32_t>(hello.size())) + hello, folder);
            CHECK(answer.find("it speaks wire version 9999 and the job") != std::string::npos);
            CHECK(answer_to("GET / HTTP/1.0\r\n\r\n", folder).find(bytes<uint64_t>(std::stoull(token, nullptr, 16))) ==
                  std::string::npos);
        }
        self.barrier();
        if (self.rank == 2) return;
        REQUIRE_OK(grow(comm, 0));
        check_grown(comm, 2, 0);
    });
}

TEST_CASE("a newcomer with other settings, or one that cannot start, fails alone") {
    run(2, {.size = 3}, [](Process& self, Comm& comm, const Folder& folder) {
        if (self.rank == 2) {
            comm_config_t config = COMM_CONFIG_INIT;
            config.reproducible = "1";
            REQUIRE_ERROR(join_by(folder.file(), config), COMM_ERR_MISMATCH,
                          R"(COMM_REPRODUCIBLE is "0" on the job but "1" on the newcomer)");
            config = COMM_CONFIG_INIT;
            config.transports = "/no/such/plugin.so";
            CHECK(join_by(folder.file(), config) != COMM_OK);
            CHECK(std::string(comm_last_error()).find("/no/such/plugin.so") != std::string::npos);
        }
        REQUIRE_OK(self.rank < 2 ? grow(comm, 1) : comm_join(&comm.handle, nullptr));
        check_grown(comm, 2, 1);
    });
}

TEST_CASE("of many newcomers, only one that shares no transport with the job is refused") {
    faults::Job job = logging(7);
    job.environment_of = [](int rank) { return harness::Environment{{"COMM_TRANSPORTS", rank == 4 ? "tcp" : "shm"}}; };
    run(2, job, [](Process& self, Comm& comm, const Folder& folder) {
        if (self.rank == 4) {
            CHECK(join_by(folder.file()) != COMM_OK);
            const std::string error = comm_last_error();
            INFO(error);
            CHECK(error.find("refused this process: the set-up fails with it") != std::string::npos);
            CHECK(error.find("COMM_TRANSPORTS") != std::string::npos);
            return;
        }
        if (self.rank < 2) await_newcomers(5);
        REQUIRE_OK(self.rank < 2 ? grow(comm, 0) : comm_join(&comm.handle, nullptr));
        check_grown(comm, 2, 4);
    });
}

TEST_CASE("a newcomer that a firewall lets reach only the port where it waits is refused" * NEEDS_HOSTS) {
    faults::on_hosts(3, [](const faults::Hosts& hosts) {
        faults::Job job = logging(3);
        job.prepare = [&, capture_log = job.prepare](int rank) {
            hosts.enter(rank);
            capture_log(rank);
        };
        run(1, job, [&](Process& self, Comm& comm, const Folder& folder) {
            if (self.rank == 1) {
                hosts.run(1,
                          "nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }; "
                          "add rule inet wall in tcp sport != " +
                              std::to_string(first_port(folder)) + " reject with tcp reset'");
                REQUIRE_ERROR(join_by(folder.file()), COMM_ERR_PEER_LOST, "the set-up fails with it", "cannot connect");
                return;
            }
            if (self.rank == 0) await_newcomers(2);
            REQUIRE_OK(self.rank == 0 ? grow(comm, 0) : comm_join(&comm.handle, nullptr));
            check_grown(comm, 1, 1);
        });
    });
}

TEST_CASE("a newcomer that freezes in the set-up gives way to a spare") {
    run(2, {.size = 4, .victims = {2}}, [](Process& self, Comm& comm, const Folder& /*folder*/) {
        if (self.rank == 2) {
            // The first line that it logs, as it opens its transports or makes a link, stops it.
            std::array<int, 2> log{};
            REQUIRE(pipe(log.data()) == 0);
            REQUIRE(fcntl(log[0], F_SETOWN, getpid()) == 0);
            REQUIRE(fcntl(log[0], F_SETSIG, SIGSTOP) == 0);
            REQUIRE(fcntl(log[0], F_SETFL, O_ASYNC) == 0);
            dup2(log[1], STDERR_FILENO);
            setenv("COMM_DEBUG", "info", 1);
        }
        if (self.rank == 3) await_halt(self.pid_of(2));
        REQUIRE_OK(self.rank < 2 ? grow(comm, 1) : comm_join(&comm.handle, nullptr));
        check_grown(comm, 2, 1);
    });
}

TEST_CASE("a grow that the members cannot set up fails, and refuses no newcomer") {
    run(2, {.size = 3}, [](Process& self, Comm& comm, const Folder& /*folder*/) {
        if (self.rank < 2) {
            comm_config_t config = COMM_CONFIG_INIT;
            config.socket_ifname = self.rank == 1 ? "=absent0" : nullptr;
            Comm grown;
            REQUIRE_ERROR(comm_grow(comm, 1, &grown.handle, &config), COMM_ERR_ARGUMENT, "grow failed",
                          faults::named(1), "absent0");
            REQUIRE_OK(grow(comm, 1));
        } else {
            REQUIRE_OK(comm_join(&comm.handle, nullptr));
        }
        check_grown(comm, 2, 1);
    });
}

TEST_CASE("a grow by more newcomers than can wait is refused at once") {
    run(2, {}, [](Process& /*self*/, Comm& comm, const Folder& /*folder*/) {
        const rlimit few{200, 200};
        REQUIRE(setrlimit(RLIMIT_NOFILE, &few) == 0);
        REQUIRE_ERROR(grow(comm, 101), COMM_ERR_SYSTEM, "descriptors for 100 newcomers, not 101", "ulimit");
        faults::exercise(comm);
    });
}

TEST_CASE("a join says what it lacks: a setting, a file, a grow or a job") {
    run(1, {.size = 2}, [](Process& self, Comm& comm, const Folder& folder) {
        if (self.rank == 1) {
            unsetenv("COMM_JOB_FILE");
            REQUIRE_ERROR(comm_join(nullptr, nullptr), COMM_ERR_ARGUMENT, "comm");
            REQUIRE_ERROR(join_by(""), COMM_ERR_ARGUMENT, "comm_join needs COMM_JOB_FILE");
            REQUIRE_ERROR(join_by(folder.file("absent"), with_timeout("0.1")), COMM_ERR_ARGUMENT, folder.file("absent"),
                          "no such file");
            REQUIRE_ERROR(join_by(folder.file(), with_timeout("1s")), COMM_ERR_TIMEOUT, "join timed out after 1 s",
                          "pid " + std::to_string(self.pid_of(0)));
        }
        self.barrier();
        comm.destroy();
        self.barrier();
        if (self.rank == 1) REQUIRE_ERROR(join_by(folder.file()), COMM_ERR_PEER_LOST, "has ended", "refused");
    });
}

TEST_CASE("a join ends when it is cancelled") {
    run(1, {.size = 2}, [](Process& self, Comm& comm, const Folder& /*folder*/) {
        if (self.rank == 1) {
            comm_cancellation_t cancellation = nullptr;
            REQUIRE_OK(comm_cancellation_create(&cancellation));
            std::thread canceller([&] {
                sleep_for(100ms);
                comm_cancel(cancellation);
            });
            REQUIRE_ERROR(comm_join_cancellable(&comm.handle, nullptr, cancellation), COMM_ERR_ABORTED, "cancelled");
            canceller.join();
            comm_cancellation_free(cancellation);
        }
        self.barrier();
    });
}

TEST_CASE("a grow with bad or differing arguments leaves the communicator usable") {
    run(2, {.size = 2}, [](Process& self, Comm& comm, const Folder& /*folder*/) {
        Comm grown;
        REQUIRE_ERROR(comm_grow(comm, 1, nullptr, nullptr), COMM_ERR_ARGUMENT, "grown");
        REQUIRE_ERROR(grow(comm, -1), COMM_ERR_ARGUMENT, "newcomers is -1");
        REQUIRE_ERROR(grow(comm, COMM_MAX_RANKS - 1), COMM_ERR_ARGUMENT, "must be 0 to 65534");
        REQUIRE_ERROR(grow(comm, self.rank + 1), COMM_ERR_MISMATCH, "asks for 1 newcomers", "for 2");
        comm_config_t config = COMM_CONFIG_INIT;
        config.job_file = "another";
        REQUIRE_ERROR(comm_grow(comm, 1, &grown.handle, &config), COMM_ERR_ARGUMENT, "changes COMM_JOB_FILE");
        config = COMM_CONFIG_INIT;
        config.reproducible = self.rank == 0 ? "0" : "1";
        REQUIRE_ERROR(comm_grow(comm, 0, &grown.handle, &config), COMM_ERR_MISMATCH, "COMM_REPRODUCIBLE");
        REQUIRE_OK(grow(comm, 0));
        check_grown(comm, 2, 0);
    });
}

TEST_CASE("a job without a file can grow by none alone") {
    harness::run_processes({}, [](Process& self) {
        Comm comm(self);
        REQUIRE_ERROR(grow(comm, 1), COMM_ERR_ARGUMENT, "COMM_JOB_FILE was not set in its init");
        REQUIRE_OK(grow(comm, 0));
        check_grown(comm, 2, 0);
    });
}

TEST_CASE("a job file that cannot be written fails init on every rank, and no file is lost") {
    const Folder folder;
    folder.write("results\n");
    for (const std::string& path : {folder.file(), folder.file("no/folder")}) {
        harness::run_processes({.size = 3, .environment = {{"COMM_JOB_FILE", path}}}, [&](Process& self) {
            Comm comm;
            REQUIRE_ERROR(comm.init(self), COMM_ERR_ARGUMENT, faults::named(0), path);
        });
    }
    CHECK(folder.read() == "results\n");
}

TEST_SUITE_END();
