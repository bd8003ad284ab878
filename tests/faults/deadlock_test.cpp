// Ranks that wait for each other, and ranks that only seem to.
#include <array>
#include <set>

#include "tests/faults/faults.hpp"
#include "tests/faults/hosts.hpp"
#include "tests/net/sockets.hpp"

using namespace faults;

TEST_SUITE_BEGIN("deadlock");

namespace {

constexpr size_t too_long_to_buffer = size_t{16} << 20;
// A deadlock is found in about three seconds.
constexpr auto longer_than_detection = 5s;

comm_status_t send_long(int peer, comm_t comm) {
    const std::vector<char> bytes(1 << 20);
    return comm_send(bytes.data(), bytes.size(), COMM_INT8, peer, 0, comm, nullptr);
}
comm_status_t send(int peer, comm_t comm, int tag = 0) {
    return comm_send(&tag, 1, COMM_INT32, peer, tag, comm, nullptr);
}
comm_status_t receive(int peer, comm_t comm, int tag = 0) {
    int value = 0;
    return comm_recv(&value, 1, COMM_INT32, peer, tag, comm, nullptr);
}

// A receive that goes on in the background.
struct Posted {
    Posted(int peer, comm_t comm, int tag = 0) {
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, peer, tag, comm, nullptr));
        REQUIRE_OK(comm_group_end(&request));
    }
    Posted(const Posted&) = delete;
    ~Posted() {
        comm_wait(request);
        comm_request_free(request);
    }

    int value = 0;
    comm_request_t request = nullptr;
};

std::string waits(int peer, const std::string& call) {
    return ") waits for rank " + std::to_string(peer) + " in " + call;
}

// Runs `body` with a second communicator of the same ranks, called "other".
void with_two(const Job& job, const std::function<void(Process&, Comm&, Comm&)>& body) {
    run_on_each_transport(job, [&](Process& self) {
        Comm comm(self);
        Comm other;
        comm_config_t config = COMM_CONFIG_INIT;
        config.name = "other";
        REQUIRE_OK(comm_split(comm, 0, 0, &other.handle, &config));
        self.barrier();
        capture_log();
        body(self, comm, other);
    });
}

// Deadlocks

void ring_of_sends() {
    with_two({.size = 4}, [](Process& self, Comm& comm, Comm& /*other*/) {
        REQUIRE_ERROR(send_long((self.rank + 1) % 4, comm), COMM_ERR_TIMEOUT, "deadlock: ", waits(0, "send"),
                      waits(1, "send"), waits(2, "send"), waits(3, "send"));
        CHECK(first_logged().find("deadlock: ") != std::string::npos);
    });
}

void crossed_collectives() {
    with_two({.size = 5, .environment = {{"COMM_ALGORITHM", "ring"}}}, [](Process& self, Comm& comm, Comm& other) {
        REQUIRE_ERROR(sum(self.rank == 3 ? other : comm, 1000), COMM_ERR_TIMEOUT,
                      "deadlock: ", waits(3, "allreduce #2"), R"(allreduce #1 on communicator "other")");
    });
}

void crossed_over_two_jobs() {
    run_on_each_transport({}, [](Process& self) {
        const Comm first(self);
        const Comm second(self);
        REQUIRE_ERROR(comm_barrier(self.rank == 0 ? first : second), COMM_ERR_TIMEOUT,
                      "deadlock: ", waits(0, "barrier #1"), waits(1, "barrier #1"));
    });
}

void crossed_roots() {
    with_two({}, [](Process& self, Comm& comm, Comm& other) {
        std::vector<char> bytes(too_long_to_buffer);
        REQUIRE_ERROR(comm_broadcast(bytes.data(), bytes.data(), bytes.size(), COMM_INT8, self.rank,
                                     self.rank == 0 ? comm : other, nullptr),
                      COMM_ERR_TIMEOUT, "deadlock: ", waits(0, "broadcast"), waits(1, "broadcast"));
    });
}

void request_and_barrier() {
    with_two({}, [](Process& self, Comm& comm, Comm& other) {
        if (self.rank == 1) REQUIRE_OK(send(0, comm, 4));
        REQUIRE_ERROR(self.rank == 0 ? comm_wait(Posted(1, comm, 5).request) : comm_barrier(other), COMM_ERR_TIMEOUT,
                      "deadlock: ", waits(1, "recv(1 x int32 from rank 1) with tag 5"), waits(0, "barrier"));
    });
}

void destroy_and_receive() {
    with_two({}, [](Process& self, Comm& comm, Comm& other) {
        int value = 0;
        if (self.rank == 0) REQUIRE_OK(comm_broadcast(&value, &value, 1, COMM_INT32, 0, other, nullptr));
        REQUIRE_ERROR(self.rank == 0 ? other.destroy() : receive(0, comm), COMM_ERR_TIMEOUT,
                      "deadlock: ", waits(1, "destroy"), waits(0, "recv"));
    });
}

// More than search at one time.
void groups_over_many_communicators() {
    harness::run_processes({}, [](Process& self) {
        const Comm world(self);
        std::array<Comm, 80> parts;
        for (Comm& part : parts) part.copy(world, nullptr);
        self.barrier();
        capture_log();
        REQUIRE_OK(comm_group_start());
        for (auto i = static_cast<size_t>(self.rank); i < parts.size(); i += 2) REQUIRE_OK(comm_barrier(parts.at(i)));
        REQUIRE_ERROR(comm_group_end(nullptr), COMM_ERR_TIMEOUT, "deadlock: ");
        self.barrier();  // so that no rank is freed by the other's destroy
    });
}

void send_to_itself() {
    harness::run({.size = 1}, [](harness::Rank& self) {
        REQUIRE_ERROR(send_long(0, self.comm), COMM_ERR_TIMEOUT, "deadlock: ", waits(0, "send"));
    });
}

// Cycles that something ends

void await_warning() {
    while (first_logged().empty()) sleep_for(50ms);
    sleep_for(1s);  // in which an error would come
    const std::string warning = first_logged();
    INFO(warning);
    for (const std::string& words : {std::string("deadlock, unless"), waits(0, "recv"), waits(1, "recv")}) {
        CHECK(warning.find(words) != std::string::npos);
    }
}

void ended_by_a_thread() {
    with_two({}, [](Process& self, Comm& comm, Comm& other) {
        std::jthread helper;
        if (self.rank == 0) {
            helper = std::jthread([&] {
                await_warning();
                REQUIRE_OK(send(1, other));
            });
        }
        REQUIRE_OK(self.rank == 0 ? receive(1, comm) : receive(0, other));
        if (self.rank == 1) REQUIRE_OK(send(0, comm));
    });
}

void ended_by_a_time_limit() {
    with_two({}, [](Process& self, Comm& comm, Comm& /*other*/) {
        const Posted posted(1 - self.rank, comm);
        int done = 0;
        while (self.rank == 0 && first_logged().empty()) REQUIRE_OK(comm_wait_for(posted.request, 0.1, &done));
        if (self.rank == 0) await_warning();
        if (self.rank == 1) REQUIRE_OK(comm_wait(posted.request));
        REQUIRE_OK(send(1 - self.rank, comm));
        REQUIRE_OK(comm_wait(posted.request));
    });
}

void ended_beside_a_patient_caller() {
    with_two({}, [](Process& self, Comm& comm, Comm& /*other*/) {
        int value = 0;
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 1 - self.rank, 0, comm, nullptr));
        const std::jthread watcher([&] {
            await_warning();
            REQUIRE_OK(send(1 - self.rank, comm));
        });
        REQUIRE_OK(comm_group_end_here(&request, 600));
        REQUIRE_OK(comm_wait(request));
        comm_request_free(request);
    });
}

void ended_by_a_callback() {
    with_two({.size = 3}, [](Process& self, Comm& comm, Comm& other) {
        if (self.rank == 2) {
            sleep_for(longer_than_detection);
            REQUIRE_OK(send(0, other));
        } else if (self.rank == 1) {
            REQUIRE_OK(receive(0, comm));
            REQUIRE_OK(send(0, comm));
        } else {
            const Posted posted(2, other);
            const auto callback = [](void* on, comm_status_t /*status*/) { send(1, static_cast<comm_t>(on)); };
            REQUIRE_OK(comm_request_on_done(posted.request, callback, comm.handle));
            REQUIRE_OK(receive(1, comm));
        }
    });
}

// No cycles

// Rank 0 is in the barrier already, and waits for rank 1 to come out of it.
void behind_a_late_rank() {
    with_two({.size = 3}, [](Process& self, Comm& comm, Comm& other) {
        if (self.rank == 2) sleep_for(longer_than_detection);
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_barrier(comm));
        REQUIRE_OK(comm_group_end(&request));
        if (self.rank == 0) REQUIRE_OK(receive(1, other));
        REQUIRE_OK(comm_wait(request));
        if (self.rank == 1) REQUIRE_OK(send(0, other));
        comm_request_free(request);
        CHECK(first_logged().empty());
    });
}

void receives_that_nobody_waits_for() {
    with_two({}, [](Process& self, Comm& comm, Comm& /*other*/) {
        const Posted posted(1 - self.rank, comm);
        self.rank == 0 ? sleep_for(longer_than_detection) : REQUIRE_OK(comm_wait(posted.request));
        REQUIRE_OK(send(1 - self.rank, comm));
        REQUIRE_OK(comm_wait(posted.request));
        CHECK(first_logged().empty());
    });
}

std::set<int> local_ports() {
    std::set<int> ports;
    for (const int connection : sockets::connections()) {
        sockaddr_in6 address{};  // whose port lies where an IPv4 address's does
        socklen_t length = sizeof address;
        getsockname(connection, reinterpret_cast<sockaddr*>(&address), &length);
        ports.insert(ntohs(address.sin6_port));
    }
    return ports;
}

// Each waits for the other, but the first message is on its way. Only control connections get through.
void behind_a_stuck_link() {
    const Hosts hosts(2);
    harness::run_processes({.environment = {{"COMM_TRANSPORTS", "tcp"}}}, [&](Process& self) {
        hosts.enter(self.rank);
        const Comm comm(self);
        const std::set<int> before = local_ports();
        REQUIRE_OK(self.rank == 0 ? send(1, comm) : receive(0, comm));
        self.barrier();
        capture_log();
        if (self.rank == 0) {
            std::string script =
                "nft add table inet stuck && nft add chain inet stuck in '{ type filter hook input priority 0; }'";
            for (const int port : local_ports()) {
                if (before.contains(port)) continue;
                script += " && nft add rule inet stuck in tcp sport " + std::to_string(port) + " drop";
            }
            hosts.run(1, script + " && { (sleep 5; nft delete table inet stuck) >/dev/null 2>&1 & }");
            REQUIRE_OK(send(1, comm));
        }
        self.barrier();
        REQUIRE_OK(receive(1 - self.rank, comm));
        if (self.rank == 1) REQUIRE_OK(send(0, comm));
        CHECK(first_logged().empty());
    });
}

}  // namespace

TEST_CASE("a deadlock that nothing could end is an error with the whole cycle") {
    constexpr std::array tests{ring_of_sends,  crossed_collectives,           crossed_over_two_jobs,
                               crossed_roots,  request_and_barrier,           destroy_and_receive,
                               send_to_itself, groups_over_many_communicators};
    side_by_side(tests.size(), [&](size_t index) { tests[index](); });
}

TEST_CASE("a cycle that something could end is only warned of, and a wait that is in no cycle not even that") {
    if (!can_make_hosts()) MESSAGE("skipped: a link that is stuck: " WHAT_HOSTS_NEED);
    constexpr std::array tests{ended_by_a_thread,  ended_by_a_time_limit,          ended_by_a_callback,
                               behind_a_late_rank, receives_that_nobody_waits_for, ended_beside_a_patient_caller,
                               behind_a_stuck_link};
    side_by_side(tests.size() - (can_make_hosts() ? 0 : 1), [&](size_t index) { tests[index](); });
}

TEST_SUITE_END();
