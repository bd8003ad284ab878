// How errors and logs name ranks and communicators.
#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("names");

namespace {

// Of ranks 1 and 2, and null on rank 0.
void make_pair(Process& self, comm_t parent, Comm& pair, const char* name) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.name = name;
    config.timeout = "1s";
    REQUIRE_OK(comm_split(parent, self.rank == 0 ? COMM_NO_COLOR : 7, 0, &pair.handle, &config));
    self.barrier();
}

}  // namespace

TEST_CASE("a late rank of a part is named by both its ranks, with the part's name, in the error and the log") {
    harness::run_processes({.size = 3}, [](Process& self) {
        const Comm world(self);
        Comm pair;
        make_pair(self, world, pair, "tensor {} %s");
        capture_log();
        if (self.rank != 0) {
            REQUIRE_ERROR(self.rank == 1 ? comm_barrier(pair) : await_failure(pair), COMM_ERR_TIMEOUT,
                          R"(communicator "tensor {} %s": barrier #1 timed out after 1 s: rank 1 (job rank 2, )");
        }
        if (self.rank == 1) {
            CHECK(
                first_logged().starts_with(R"(libcomm warning [rank 0 (job rank 1) of communicator "tensor {} %s"])"));
            REQUIRE_ERROR(comm_send(nullptr, 0, COMM_INT8, 2, 0, pair, nullptr), COMM_ERR_ARGUMENT,
                          R"("tensor {} %s": send on rank 0 (job rank 1): )");
        }
        self.barrier();
    });
}

TEST_CASE("a communicator without a name is called after its origin") {
    harness::run_processes({.size = 3, .environment = {{"COMM_NAME", "all"}}}, [](Process& self) {
        const Comm world(self);
        Comm pair;
        make_pair(self, world, pair, nullptr);
        if (self.rank == 0) return self.barrier();
        const std::string name = R"(part 7 of split 1 of communicator "all": )";
        if (self.rank == 2) REQUIRE_OK(comm_abort(pair));
        REQUIRE_ERROR(await_failure(pair), COMM_ERR_ABORTED, name + "rank 1 (job rank 2, ");
        comm_config_t patient = COMM_CONFIG_INIT;
        patient.timeout = "120s";
        Comm survivors;
        REQUIRE_OK(comm_shrink(pair, &survivors.handle, &patient));
        REQUIRE_ERROR(comm_send(nullptr, 0, COMM_INT8, 2, 0, survivors, nullptr), COMM_ERR_ARGUMENT,
                      "the survivors of " + name);
        self.barrier();
    });
}

TEST_CASE("settings that differ in the split of a part are blamed on both ranks of each") {
    harness::run_processes({.size = 3}, [](Process& self) {
        const Comm world(self);
        Comm pair;
        make_pair(self, world, pair, "tensor");
        if (self.rank == 0) return;
        REQUIRE_OK(comm_set_timeout(pair, 120));
        comm_config_t config = COMM_CONFIG_INIT;
        config.reproducible = self.rank == 1 ? "0" : "1";
        Comm part;
        REQUIRE_ERROR(comm_split(pair, 0, 0, &part.handle, &config), COMM_ERR_MISMATCH,
                      R"("tensor": COMM_REPRODUCIBLE is "0" on rank 0 (job rank 1) but "1" on rank 1 (job rank 2))");
    });
}

TEST_CASE("a refused split names its communicator and both ranks") {
    harness::run_processes({.size = 3}, [](Process& self) {
        const Comm world(self);
        Comm pair;
        make_pair(self, world, pair, "tensor");
        if (self.rank == 1) {
            Comm part;
            REQUIRE_ERROR(comm_split(pair, -7, 0, &part.handle, nullptr), COMM_ERR_ARGUMENT,
                          R"("tensor": split on rank 0 (job rank 1): color is -7)");
        }
        self.barrier();
    });
}

TEST_CASE("a long name leaves room for the cause, and is cut between characters") {
    std::string name = "x";
    for (int i = 0; i < 2000; ++i) name += "é";
    harness::run_processes({.size = 1, .environment = {{"COMM_NAME", name}}}, [](Process& self) {
        const Comm comm(self);
        REQUIRE_OK(comm_abort(comm));
        REQUIRE_ERROR(comm_barrier(comm), COMM_ERR_ABORTED, "é...\": rank 0 (", "aborted the communicator");
    });
}

TEST_SUITE_END();
