// Calls on a communicator that a peer never got, or no longer has.
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("absence");

namespace {

// More than a process keeps tombstones for.
void make_and_destroy_many(comm_t parent) {
    for (int cycle = 0; cycle < 50; ++cycle) {
        Comm part;
        part.copy(parent, nullptr);
    }
}

comm_status_t receive_from(int peer, comm_t comm) {
    int value = 0;
    return comm_recv(&value, 1, COMM_INT32, peer, 0, comm, nullptr);
}

// Holds the calling thread in a signal handler, from when it next sleeps in `ppoll` until the communicator breaks.
class Hold {
public:
    Hold(comm_t comm, const Tally& held) : comm_(comm), held_(held) {
        struct sigaction action{};
        action.sa_flags = SA_SIGINFO;
        action.sa_sigaction = [](int /*signal*/, siginfo_t* info, void* /*context*/) {
            const auto& self = *static_cast<const Hold*>(info->si_value.sival_ptr);
            self.held_.add();
            await_failure(self.comm_);
        };
        REQUIRE(sigaction(SIGUSR1, &action, nullptr) == 0);
        sender_ = std::jthread([this, thread = pthread_self(), id = gettid()] {
            while (!sleeps_in_poll(id)) sleep_for(5ms);
            pthread_sigqueue(thread, SIGUSR1, {.sival_ptr = this});
        });
    }

private:
    static bool sleeps_in_poll(pid_t thread) {
        long call = -1;
        std::ifstream("/proc/self/task/" + std::to_string(thread) + "/syscall") >> call;
        return call == SYS_ppoll;
    }

    comm_t comm_;
    const Tally& held_;
    std::jthread sender_;
};

}  // namespace

TEST_CASE("a part that one rank's split did not make fails with that split's cause, and shrinks") {
    enum Then : size_t { at_once, much_later, after_its_exit, cases };
    side_by_side(cases, [](size_t then) {
        on_each_transport([then] {
            const Tally held;
            const Tally split;
            harness::run_processes({.size = 3}, [&](Process& self) {
                Comm world(self);
                Comm parent;
                parent.copy(world, nullptr);
                make_and_destroy_many(parent);  // which makes the links that a split needs
                self.barrier();
                Comm part;
                if (self.rank == 1) {
                    const Hold hold(parent, held);
                    REQUIRE_ERROR(comm_split(parent, 0, 0, &part.handle, nullptr), COMM_ERR_ABORTED, named(2));
                } else {
                    held.await(1);
                    REQUIRE_OK(comm_split(parent, self.rank, 0, &part.handle, nullptr));
                    split.meet(2);
                    if (self.rank == 2) REQUIRE_OK(comm_abort(parent));
                }
                if (then == much_later) make_and_destroy_many(world);
                if (then == after_its_exit && self.rank == 1) {
                    parent.destroy();
                    world.destroy();
                }
                self.barrier();
                if (self.rank == 0) {
                    REQUIRE_ERROR(comm_barrier(part), COMM_ERR_ABORTED, "job " + named(1), "never got this", named(2));
                    Comm survivors;
                    REQUIRE_OK(comm_shrink(part, &survivors.handle, nullptr));
                    check_survivors(survivors, 0, {0});
                }
                self.barrier();
            });
        });
    });
}

TEST_CASE("a failure just after one rank's init leaves the slower ranks a communicator to shrink") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        for (int round = 0; round < 10; ++round) {
            Comm world;
            REQUIRE_OK(world.init(self));
            if (self.rank == round % 3) REQUIRE_OK(comm_abort(world));
            REQUIRE_ERROR(comm_barrier(world), COMM_ERR_ABORTED);
            Comm survivors;
            REQUIRE_OK(comm_shrink(world, &survivors.handle, nullptr));
            check_survivors(survivors, self.rank, {0, 1, 2});
            self.barrier();
        }
    });
}

// Ranks 0 and 3 of 6 are no neighbours, so rank 0 is not told when rank 3 leaves.
TEST_CASE("a rank that destroyed a communicator says so, however long ago that was") {
    enum Then : size_t { at_once, much_later, after_its_exit, cases };
    side_by_side(cases, [](size_t then) {
        const harness::Environment in_a_ring{{"COMM_ALGORITHM", "ring"}};
        run_on_each_transport({.size = 6, .environment = in_a_ring}, [then](Process& self) {
            Comm world(self);
            Comm part;
            part.copy(world, nullptr);
            self.barrier();
            if (self.rank == 3) REQUIRE_OK(part.destroy());
            if (then == much_later) make_and_destroy_many(world);
            if (then == after_its_exit && self.rank == 3) REQUIRE_OK(world.destroy());
            self.barrier();
            const char* const how = then == at_once      ? "destroyed the communicator after init #0, but"
                                    : then == much_later ? "destroyed the communicator long ago, but"
                                                         : "destroyed its communicators";
            if (self.rank == 0) REQUIRE_ERROR(receive_from(3, part), COMM_ERR_PEER_LOST, named(3), how);
            self.barrier();
        });
    });
}

TEST_CASE("a shrink goes on without ranks that destroyed the communicator long ago") {
    harness::run_processes({.size = 6}, [](Process& self) {
        const Comm world(self);
        Comm part;
        part.copy(world, nullptr);
        self.barrier();
        if (self.rank != 0) REQUIRE_OK(part.destroy());
        make_and_destroy_many(world);
        Comm survivors;
        if (self.rank == 0) {
            REQUIRE_OK(comm_shrink(part, &survivors.handle, nullptr));
            check_survivors(survivors, 0, {0});
        }
        self.barrier();
    });
}

TEST_SUITE_END();
