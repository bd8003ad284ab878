// What takes a job a minute to show, and these tests a few seconds. With FAULTS_REAL_TIMES set they wait it out.
// The cases run side by side.
#include <fstream>

#include "tests/faults/hosts.hpp"
#include "tests/faults/injection.hpp"

using namespace faults;

namespace {

bool with_real_times() { return std::getenv("FAULTS_REAL_TIMES") != nullptr; }

void shorten_times(comm::Settings& settings) {
    if (with_real_times()) return;
    settings.warn_after = 3s;
    settings.keep_alive = 5s;
}

std::string has_waited() { return with_real_times() ? " has waited for a minute: " : " has waited for 3 s: "; }

void warning_of_a_late_rank() {
    const Tally warned;
    harness::run_processes(
        {.size = 4, .environment = {{"COMM_TIMEOUT", "none"}, {"COMM_ALGORITHM", "ring"}}}, [&](Process& self) {
            Comm comm;
            init_with(comm, self, shorten_times);
            REQUIRE_OK(sum(comm, 1000));
            self.barrier();
            if (self.rank == 1) {
                warned.await(3);
                REQUIRE_OK(sum(comm, 1000));
                return;
            }
            capture_log();
            {
                const std::jthread reader([&] {
                    while (first_logged().empty()) sleep_for(100ms);
                    warned.add();
                });
                REQUIRE_OK(sum(comm, 1000));
            }
            const std::string warning = first_logged();
            INFO(warning);
            CHECK(warning.find("allreduce #2" + has_waited() + named(1)) != std::string::npos);
            CHECK(warning.find("has not entered it; its last call was allreduce #1") != std::string::npos);
        });
}

void warning_behind_an_older_receive() {
    const Tally warned;
    harness::run_processes({.size = 2, .environment = {{"COMM_TIMEOUT", "none"}}}, [&](Process& self) {
        Comm comm;
        init_with(comm, self, shorten_times);
        int value = 0;
        if (self.rank == 1) {
            warned.await(1);
            REQUIRE_OK(sum(comm));
            REQUIRE_OK(comm_send(&value, 1, COMM_INT32, 0, 0, comm, nullptr));
            return;
        }
        capture_log();
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 1, 0, comm, nullptr));
        REQUIRE_OK(comm_group_end(&request));
        while (first_logged().empty()) sleep_for(100ms);  // or one warning could stand for both waits
        const std::jthread reader([&] {  // the harness's watchdog ends a test whose warning never comes
            for (std::string log; log.find("allreduce #1" + has_waited() + named(1)) == std::string::npos;) {
                sleep_for(200ms);
                std::getline(std::ifstream("/proc/self/fd/2"), log, '\0');
            }
            warned.add();
        });
        REQUIRE_OK(sum(comm));
        REQUIRE_OK(comm_wait(request));
        comm_request_free(request);
    });
}

void host_cut_off(bool in_call) {
    const Hosts hosts(3);
    harness::run_processes({.size = 3, .environment = {{"COMM_TIMEOUT", "none"}}}, [&](Process& self) {
        hosts.enter(self.rank);
        Comm comm;
        init_with(comm, self, shorten_times);
        REQUIRE_OK(sum(comm));
        self.barrier();
        if (self.rank == 2) hosts.unplug(2);
        self.barrier();
        const auto start = comm::Stopwatch::now();
        REQUIRE_ERROR(in_call ? sum(comm) : await_failure(comm), COMM_ERR_PEER_LOST, self.rank == 2 ? "" : named(2),
                      "cut off");
        CHECK(comm::Stopwatch::now() - start < (with_real_times() ? 60s : 9s));  // a redial gets no second limit
    });
}

}  // namespace

TEST_CASE("without a timeout, a late rank is warned of and a host that is cut off is found") {
    if (!can_make_hosts()) MESSAGE("skipped: a host that is cut off: " WHAT_HOSTS_NEED);
    side_by_side(can_make_hosts() ? 4 : 2, [](size_t index) {
        if (index >= 2) return host_cut_off(index == 2);
        index == 0 ? warning_of_a_late_rank() : warning_behind_an_older_receive();
    });
}
