#include <dlfcn.h>

#include <algorithm>
#include <csignal>

#include "tests/harness/ranks.hpp"

using harness::Process;
using harness::Rank;

namespace {

void check_sum_over(Rank& self, std::string_view transport) {
    std::vector<double> values(1001, self.rank + 1.0);
    REQUIRE_OK(comm_allreduce(values.data(), values.data(), values.size(), COMM_FLOAT64, COMM_SUM, self.comm, nullptr));
    CHECK(std::ranges::count(values, 3.0) == 1001);
    CHECK(comm_get_transport(self.comm, 1 - self.rank) == transport);
}

std::string library_without_plugin() {
    Dl_info libcomm{};
    REQUIRE(dladdr(comm_status_string(COMM_OK), &libcomm) != 0);
    return libcomm.dli_fname;
}

// Rank 1 alone has the fault.
harness::Job with_fault(const char* fault) {
    return {2, {{"COMM_TRANSPORTS", FAULTY ",tcp"}}, [fault](int rank) {
                return harness::Environment{{"FAULT", rank == 1 ? fault : "none"}};
            }};
}

void check_refused(const harness::Job& job, std::string_view cause) {
    harness::run_processes(job, [&](Process& self) {
        comm_t comm = nullptr;
        const comm_bootstrap_t bootstrap = self.bootstrap();
        REQUIRE_ERROR(comm_init_custom(&comm, &bootstrap, nullptr), COMM_ERR_ARGUMENT, cause);
    });
}

}  // namespace

TEST_CASE("a plug-in carries a job under its own name, however few bytes it moves at a time") {
    for (const char* fault : {"none", "trickle"})
        harness::run(with_fault(fault), [](Rank& self) { check_sum_over(self, "unix"); });
}

TEST_CASE("a plug-in that does not work on one rank is passed over") {
    for (const char* fault : {"device", "connect", "noise"}) {
        harness::run(with_fault(fault), [](Rank& self) { check_sum_over(self, "tcp"); });
    }
}

TEST_CASE("a file that is no plug-in of this version fails init on every rank") {
    check_refused({2, {{"COMM_TRANSPORTS", "tcp,/no/such.so"}}}, "No such file");
    check_refused({2, {{"COMM_TRANSPORTS", "such.so"}}}, "write ./ before");
    check_refused({2, {{"COMM_TRANSPORTS", library_without_plugin()}}}, "does not export comm_get_plugin");
    check_refused(with_fault("version"), "it is for version 99");
    check_refused(with_fault("incomplete"), "lacks arm");
    check_refused(with_fault("setting"), "there is no device");
}

TEST_CASE("a rank that dies behind a plug-in is named") {
    harness::Job job = with_fault("none");
    job.victims = {1};
    harness::run(job, [](Rank& self) {
        check_sum_over(self, "unix");
        self.barrier();
        if (self.rank == 1) raise(SIGKILL);
        REQUIRE_ERROR(comm_barrier(self.comm), COMM_ERR_PEER_LOST, "rank 1");
    });
}
