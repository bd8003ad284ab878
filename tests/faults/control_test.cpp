// The control connections of whole jobs. Data goes over shared memory here, so every TCP connection is one of them.
#include <array>
#include <csignal>
#include <random>

#include "tests/faults/faults.hpp"
#include "tests/faults/hosts.hpp"
#include "tests/net/sockets.hpp"

using namespace faults;

TEST_SUITE_BEGIN("control");

namespace {

const harness::Environment on_shm{{"COMM_TRANSPORTS", "shm"}};

comm_status_t broadcast(comm_t comm, size_t count = 1, int root = 0) {
    std::array<int, 2> values{};
    return comm_broadcast(values.data(), values.data(), count, COMM_INT32, root, comm, nullptr);
}

}  // namespace

TEST_CASE("a job lives through resets of its control connections, from init to destroy") {
    const Tally resets;
    harness::run_processes({.size = 4, .environment = on_shm}, [&](Process& self) {
        const std::jthread resetter([&](const std::stop_token& stop) {
            for (std::mt19937 random(static_cast<unsigned>(self.rank)); !stop.stop_requested();) {
                sleep_for(random() % 400'000 * 1us);
                resets.add(sockets::reset_all());
            }
        });
        while (self.allgather(resets.count())[0] < 200) {
            Comm comm(self);
            Comm part;
            part.copy(comm, nullptr);
            exercise(part);
            REQUIRE_OK(broadcast(part));
            REQUIRE_OK(part.destroy());
            REQUIRE_OK(comm.destroy());
        }
    });
}

TEST_CASE("after ss -K on a whole host, the job goes on and a death is still named" * NEEDS_HOSTS) {
    on_hosts(1, [](const Hosts& hosts) {
        harness::run_processes({.size = 3, .environment = on_shm, .victims = {1}}, [&](Process& self) {
            hosts.enter(0);
            const Comm comm(self);
            if (self.rank == 0) hosts.run(0, "ss -Kt >/dev/null");
            self.barrier();
            exercise(comm);
            self.barrier();
            if (self.rank == 1) die();
            REQUIRE_ERROR(await_failure(comm), COMM_ERR_PEER_LOST, named(1), "refused");
        });
    });
}

TEST_CASE("a root's destroy dials no rank") {
    // These algorithms link few ranks, so most have no control connection yet.
    const harness::Environment in_a_ring{{"COMM_TRANSPORTS", "shm"}, {"COMM_ALGORITHM", "ring"}};
    harness::run_processes({.size = 24, .environment = in_a_ring}, [](Process& self) {
        const Comm parent(self);  // which keeps the job's connections open
        Comm comm;
        comm_config_t config = COMM_CONFIG_INIT;
        config.algorithm = "chain";
        REQUIRE_OK(comm_split(parent, 0, 0, &comm.handle, &config));
        REQUIRE_OK(broadcast(comm));
        sleep_for(300ms);  // for the second of two dials that crossed
        self.barrier();
        const size_t before = sockets::connections().size();
        REQUIRE_OK(comm.destroy());
        self.barrier();
        CHECK(sockets::connections().size() <= before);
        self.barrier();
    });
}

// Ranks 0 and 11 of 16 are no neighbours, and the ranks between them make no further call.
TEST_CASE("a root learns in destroy that a distant rank's call differed, or never came") {
    side_by_side(2, [](size_t late) {
        harness::run_processes({.size = 16, .environment = {{"COMM_ALGORITHM", "knomial"}}}, [&](Process& self) {
            const Comm parent(self);
            Comm comm;
            comm.copy(parent, nullptr);
            REQUIRE_OK(broadcast(comm));
            REQUIRE_OK(sum(comm));
            self.barrier();
            if (self.rank != 11) REQUIRE_OK(broadcast(comm));
            self.barrier();
            if (self.rank == 0 && late == 1) REQUIRE_OK(comm_set_timeout(comm, 2));
            if (self.rank == 11 && late == 0) {
                sleep_for(300ms);
                broadcast(comm, 2);
            }
            REQUIRE_ERROR(self.rank == 0 ? comm.destroy() : await_failure(comm),
                          late == 1 ? COMM_ERR_TIMEOUT : COMM_ERR_MISMATCH, named(11),
                          late == 1 ? "has not entered it" : "call #3 differs");
        });
    });
}

TEST_CASE("destroy waits for no other rank's destroy, whichever rank goes first") {
    harness::run_processes({.size = 7}, [](Process& self) {
        const Comm parent(self);
        for (int first = 0; first < self.size; ++first) {
            Comm comm;
            comm.copy(parent, nullptr);
            REQUIRE_OK(broadcast(comm, 1, 2));
            if (self.rank == first) REQUIRE_OK(comm.destroy());
            self.barrier();
            REQUIRE_OK(comm.destroy());
        }
    });
}

TEST_SUITE_END();
