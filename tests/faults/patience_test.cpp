// What takes a minute to show. The cases run side by side.
#include "tests/faults/faults.hpp"
#include "tests/faults/hosts.hpp"

using namespace faults;

TEST_SUITE_BEGIN("patience");

namespace {

void warning_of_a_late_rank() {
    const Tally warned;
    harness::run_processes(
        {.size = 4, .environment = {{"COMM_TIMEOUT", "none"}, {"COMM_ALGORITHM", "ring"}}}, [&](Process& self) {
            const Comm comm(self);
            REQUIRE_OK(sum(comm, 1000));
            if (self.rank == 1) {
                warned.await(3);
                REQUIRE_OK(sum(comm, 1000));
                return;
            }
            capture_log();
            {
                const std::jthread reader([&] {
                    while (first_logged().empty()) sleep_for(200ms);
                    warned.add();
                });
                REQUIRE_OK(sum(comm, 1000));
            }
            const std::string warning = first_logged();
            INFO(warning);
            CHECK(warning.find("allreduce #2 has waited for a minute: " + named(1)) != std::string::npos);
            CHECK(warning.find("has not entered it; its last call was allreduce #1") != std::string::npos);
        });
}

void host_cut_off(bool in_call) {
    const Hosts hosts(3);
    harness::run_processes({.size = 3, .environment = {{"COMM_TIMEOUT", "none"}}}, [&](Process& self) {
        hosts.enter(self.rank);
        const Comm comm(self);
        REQUIRE_OK(sum(comm));
        self.barrier();
        if (self.rank == 2) hosts.unplug(2);
        self.barrier();
        REQUIRE_ERROR(in_call ? sum(comm) : await_failure(comm), COMM_ERR_PEER_LOST, self.rank == 2 ? "" : named(2),
                      "cut off");
    });
}

}  // namespace

TEST_CASE("without a timeout, a late rank is warned of and a host that is cut off is found") {
    if (!can_make_hosts()) MESSAGE("skipped: a host that is cut off: " WHAT_HOSTS_NEED);
    side_by_side(can_make_hosts() ? 3 : 1,
                 [](size_t index) { index == 0 ? warning_of_a_late_rank() : host_cut_off(index == 1); });
}

TEST_SUITE_END();
