// No user can choose a communicator's first number, so this test reaches inside.
#include "lib/communicator/communicator.hpp"
#include "tests/faults/faults.hpp"

using namespace faults;

TEST_CASE("calls, mismatches and shrinks are right as sequence numbers pass 2^32") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        const comm_bootstrap_t bootstrap = self.bootstrap();
        const auto allgather = [&](comm::Bytes mine, comm::MutableBytes all, comm::Duration /*timeout*/) {
            bootstrap.allgather(bootstrap.context, mine.data(), all.data(), mine.size(), -1);
        };
        comm::Settings settings = comm::read_settings(nullptr);
        settings.first_call = (uint64_t{1} << 32) - 100;
        Comm comm;
        comm.handle = comm::Communicator::meet(self.rank, self.size, allgather, settings).release();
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
