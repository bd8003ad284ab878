#include "tests/faults/injection.hpp"

using namespace faults;

TEST_CASE("calls, mismatches and shrinks are right as sequence numbers pass 2^32") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        Comm comm;
        init_with(comm, self, [](comm::Settings& settings) { settings.first_call = (uint64_t{1} << 32) - 100; });
        for (size_t call = 0; call < 100; ++call) {
            REQUIRE_OK(comm_barrier(comm));
            REQUIRE_OK(sum(comm, 1 + call * call));
        }
        self.barrier();
        REQUIRE_ERROR(sum(comm, self.rank == 1 ? 2 : 1), COMM_ERR_MISMATCH, "call #4294967397 differs", "(2 x int32");
        Comm survivors;
        REQUIRE_OK(comm_shrink(comm, &survivors.handle, nullptr));
        CHECK(comm_get_parent_completed(survivors) == 200);
        check_survivors(survivors, self.rank, {0, 1, 2});
    });
}
