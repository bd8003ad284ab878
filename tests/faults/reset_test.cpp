// TCP connections that break between live ranks.
#include "tests/faults/faults.hpp"
#include "tests/faults/hosts.hpp"
#include "tests/faults/link_chaos.hpp"
#include "tests/faults/resets.hpp"

using namespace faults;

TEST_SUITE_BEGIN("reset");

namespace {

Job job_on_tcp(int size) {
    return {.size = size, .environment = {{"COMM_TRANSPORTS", "tcp"}, {"COMM_SOCKET_IFNAME", "lo"}}};
}

void pass_message(const Process& self, comm_t comm, int value) {
    int received = 0;
    REQUIRE_OK(self.rank == 0 ? comm_send(&value, 1, COMM_INT32, 1, 0, comm, nullptr)
                              : comm_recv(&received, 1, COMM_INT32, 0, 0, comm, nullptr));
    if (self.rank == 1) CHECK(received == value);
}

}  // namespace

TEST_CASE("connections that are reset or shut down at random moments fail no call and change no bit") {
    Job three = job_on_tcp(3);
    SUBCASE("a link has one stream") { three.environment["COMM_SOCKET_STREAMS"] = "1"; }
    SUBCASE("a link has three streams") { three.environment["COMM_SOCKET_STREAMS"] = "3"; }
    const std::vector<LinkFault> faults{
        {"a reset",
         {0, 1, 2},
         [](int /*victim*/, size_t choice) { return reset_connection(Carrying::anything, choice); }},
        {"a shutdown",
         {0, 1, 2},
         [](int /*victim*/, size_t choice) { return shut_down_connection(Carrying::data, choice); }},
    };
    run_link_chaos(three, {.faults = faults, .rounds = 40, .largest = size_t{4} << 20});
}

TEST_CASE("after a reset between two calls, each rank warns and goes on") {
    harness::run_processes(job_on_tcp(2), [](Process& self) {
        Comm comm(self);
        pass_message(self, comm, 1);
        capture_log();
        self.barrier();
        if (self.rank == 1) REQUIRE(reset_data_connections());
        self.barrier();
        pass_message(self, comm, 2);
        self.barrier();  // so a sender that makes no further call must replay
        pass_message(self, comm, 3);
        REQUIRE_OK(comm.destroy());
        CHECK(first_logged().find("going on over tcp") != std::string::npos);
    });
}

TEST_CASE("a message that is lost after its acknowledgement is replayed or is an error, and never skipped") {
    harness::run_processes(job_on_tcp(2), [](Process& self) {
        const Comm comm(self);
        pass_message(self, comm, 1);
        self.barrier();
        if (self.rank == 0) pass_message(self, comm, 2);
        self.barrier();
        if (self.rank == 1) REQUIRE(reset_data_connections_with_loss());
        self.barrier();
        int value = 3;
        if (self.rank == 0) {
            comm_send(&value, 1, COMM_INT32, 1, 0, comm, nullptr);
        } else if (const comm_status_t status = comm_recv(&value, 1, COMM_INT32, 0, 0, comm, nullptr)) {
            CHECK(status != COMM_ERR_TIMEOUT);
        } else {
            CHECK(value == 2);
        }
        self.barrier();
    });
}

TEST_CASE("a reset connection that cannot be dialled again fails the call on both ranks" * NEEDS_HOSTS) {
    on_hosts(2, [](const Hosts& hosts) {
        harness::run_processes({.size = 2}, [&](Process& self) {
            hosts.enter(self.rank);
            const Comm comm(self);
            REQUIRE_OK(sum(comm));
            hosts.run(self.rank,
                      "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; "
                      "add rule inet t c tcp flags syn / syn,ack reject'");
            self.barrier();
            if (self.rank == 0) REQUIRE(reset_data_connections());
            const comm_status_t status = sum_until_failure(comm);
            REQUIRE_ERROR(status, status == COMM_ERR_SYSTEM ? status : COMM_ERR_PEER_LOST, "cannot connect to port");
            self.barrier();
        });
    });
}

TEST_SUITE_END();
