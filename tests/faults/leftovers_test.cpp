// What failures and destroyed communicators leave behind in a process.
#include <malloc.h>

#include <array>
#include <filesystem>

#include "tests/faults/faults.hpp"
#include "tests/faults/hosts.hpp"

using namespace faults;

TEST_SUITE_BEGIN("leftovers");

namespace {

ptrdiff_t descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

// Rank 0 breaks a new part at some moment of the making of its links.
void break_while_linking(Process& self, comm_t world, unsigned cycle) {
    Comm part;
    part.copy(world, nullptr);
    const int mine = self.rank;
    std::array<int, 3> theirs{};
    comm_request_t request = nullptr;
    REQUIRE_OK(comm_group_start());
    for (int peer = 0; peer < self.size; ++peer) {
        REQUIRE_OK(comm_send(&mine, 1, COMM_INT32, peer, 0, part, nullptr));
        REQUIRE_OK(comm_recv(&theirs.at(static_cast<size_t>(peer)), 1, COMM_INT32, peer, 0, part, nullptr));
    }
    REQUIRE_OK(comm_group_end(&request));
    if (self.rank == 0) sleep_for(cycle % 20 * 50us);
    if (cycle % 3 == 0) {
        Comm survivors;
        if (self.rank != 0) comm_wait(request);
        REQUIRE_OK(comm_shrink(part, &survivors.handle, nullptr));
    } else if (self.rank == 0) {
        REQUIRE_OK(comm_abort(part));
    }
    comm_wait(request);
    comm_request_free(request);
}

}  // namespace

TEST_CASE("aborts and shrinks while links are being made leave no descriptor and no memory behind") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        const Comm world(self);
        const auto run = [&](unsigned cycles) {
            for (unsigned cycle = 0; cycle < cycles; ++cycle) break_while_linking(self, world, cycle);
            self.barrier();
        };
        run(100);  // which fills the tombstones
        const ptrdiff_t descriptors_before = descriptors();
        const size_t bytes_before = mallinfo2().uordblks;
        run(number_from("LEFTOVER_CYCLES", 200));
        // Dials that were under way end by themselves, and the pool of doorbells may have grown.
        for (int pause = 0; pause < 400 && descriptors() > descriptors_before + 1; ++pause) sleep_for(50ms);
        CHECK(descriptors() <= descriptors_before + 1);
        // Control messages are acknowledged in batches, and each TCP link now and then has one more block for replay.
        const bool by_tcp = std::string_view(comm_get_transport(world, (self.rank + 1) % self.size)) == "tcp";
        CHECK(mallinfo2().uordblks < bytes_before + (by_tcp ? size_t{192} : size_t{64}) * 1024);
        self.barrier();
    });
}

// Neither init nor the ring of a split connects ranks 0 and 3 of 8, so the missing route fails their first dial at
// once, and breaks only the communicator that needs it.
TEST_CASE("a peer that was once unreachable is told of a failure like any other" * NEEDS_HOSTS) {
    on_hosts(4, [](const Hosts& hosts) {
        harness::run_processes(
            {.size = 8, .environment = {{"COMM_ALGORITHM", "ring"}}, .watchdog = 40s}, [&](Process& self) {
                hosts.enter(self.rank == 0 ? 0 : self.rank == 3 ? 1 : self.rank < 3 ? 2 : 3);
                const Comm world(self);
                Comm first;
                Comm second;
                first.copy(world, nullptr);
                second.copy(world, nullptr);
                self.barrier();
                int value = 0;
                if (self.rank == 0) {
                    hosts.run(0, "ip route add unreachable " + Hosts::address(1));
                    REQUIRE_ERROR(comm_send(&value, 1, COMM_INT32, 3, 0, first, nullptr), COMM_ERR_PEER_LOST, named(3));
                    hosts.run(0, "ip route del unreachable " + Hosts::address(1));
                }
                self.barrier();
                if (self.rank == 0) REQUIRE_OK(comm_send(&value, 1, COMM_INT32, 3, 0, second, nullptr));
                if (self.rank == 3) REQUIRE_OK(comm_recv(&value, 1, COMM_INT32, 0, 0, second, nullptr));
                if (self.rank != 0 && self.rank != 3)
                    REQUIRE_OK(second.destroy());  // so that none of them passes the failure on
                self.barrier();
                if (self.rank == 0) REQUIRE_OK(comm_abort(second));
                if (self.rank == 3) REQUIRE_ERROR(await_failure(second), COMM_ERR_ABORTED, named(0));
                self.barrier();
            });
    });
}

TEST_SUITE_END();
