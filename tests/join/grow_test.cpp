// comm_grow and comm_join, where the newcomers are welcome.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <comm/comm.hpp>
#include <csignal>
#include <utility>

#include "tests/faults/hosts.hpp"
#include "tests/join/support.hpp"

using namespace growing;

TEST_SUITE_BEGIN("grow");

TEST_CASE("members keep their ranks, newcomers follow, and the old communicator stays usable") {
    faults::on_each_transport([] {
        run(3, {.size = 5}, [](Process& self, Comm& comm, const Folder& folder) {
            CHECK(static_cast<int>(std::filesystem::status(folder.file()).permissions()) == 0600);
            Comm grown;
            REQUIRE_OK(self.rank < 3 ? comm_grow(comm, 2, &grown.handle, nullptr) : comm_join(&grown.handle, nullptr));
            CHECK((self.rank < 3 ? comm_get_rank(grown) == self.rank : comm_get_rank(grown) >= 3));
            CHECK(folder.read().find(" " + std::to_string(getpid()) + " ") != std::string::npos);
            check_grown(grown, 3, 2);
            if (self.rank < 3) faults::exercise(comm);
            REQUIRE_OK(comm.destroy());
            Comm part;
            REQUIRE_OK(comm_split(grown, comm_get_rank(grown) % 2, 0, &part.handle, nullptr));
            faults::exercise(part);
            REQUIRE_OK(grown.destroy());
        });
    });
}

TEST_CASE("the C++ face joins and grows, and knows a newcomer from a bad rank") {
    run(1, {}, [](Process& self, Comm& first, const Folder& /*folder*/) {
        comm::Communicator old(std::exchange(first.handle, nullptr));
        const comm::Communicator grown = self.rank == 0 ? old.grow(1) : comm::Communicator::join();
        CHECK(grown.parent_rank(0) == 0);
        CHECK(grown.parent_rank(1) == -1);
        CHECK_THROWS_AS(std::ignore = grown.parent_rank(2), comm::Error);
        self.barrier();
    });
}

TEST_CASE("a grow of 0 takes those who wait, and one of fewer leaves the rest waiting") {
    const Tally none_taken;
    run(1, logging(5), [&](Process& self, Comm& comm, const Folder& /*folder*/) {
        if (self.rank == 0) {
            REQUIRE_OK(grow(comm, 0));
            check_grown(comm, 1, 0);
            none_taken.add();
            await_newcomers(4);
            REQUIRE_OK(grow(comm, 1));
        } else {
            none_taken.await(1);
            REQUIRE_OK(comm_join(&comm.handle, nullptr));
        }
        if (comm_get_size(comm) == 2) REQUIRE_OK(grow(comm, 0));
        check_grown(comm, 2, 3);
        REQUIRE_OK(grow(comm, 0));
        check_grown(comm, 5, 0);
    });
}

TEST_CASE("a grow that too few join times out, counts as one collective, and loses neither job nor newcomer") {
    const Tally summed;
    run(2, logging(3), [&](Process& self, Comm& comm, const Folder& /*folder*/) {
        if (self.rank == 2) {
            REQUIRE_OK(comm_join(&comm.handle, nullptr));
        } else {
            await_newcomers(1);
            REQUIRE_ERROR(grow(comm, 2, "1.2s"), COMM_ERR_TIMEOUT, "grow timed out after 1.2 s",
                          "1 of 2 newcomers wait");
            REQUIRE_OK(faults::sum(comm));
            summed.meet(2);
            REQUIRE_OK(shrink(comm));
            CHECK(comm_get_parent_completed(comm) == 2);
            REQUIRE_OK(grow(comm, 0));
        }
        check_grown(comm, 2, 1);
    });
}

TEST_CASE("a short timeout bounds only the wait for newcomers, and is that of the grown communicator") {
    run(4, logging(5), [](Process& self, Comm& comm, const Folder& /*folder*/) {
        if (self.rank == 4) {
            REQUIRE_OK(comm_join(&comm.handle, nullptr));
        } else {
            await_newcomers(1);
            REQUIRE_OK(grow(comm, 1, "1ms"));
        }
        for (int copy = 0; copy < 40; ++copy) {
            REQUIRE_OK(comm_set_timeout(comm, 120));
            self.barrier();
            REQUIRE_OK(grow(comm, 0, "1ms"));
        }
        self.barrier();
        if (self.rank == 0) REQUIRE_ERROR(comm_barrier(comm), COMM_ERR_TIMEOUT, "after 0.001 s");
        self.barrier();
    });
}

TEST_CASE("ranks that share a process write the file, shrink to half, and grow") {
    constexpr int size = 8;
    run(0, {}, [](Process& self, Comm& newcomer, const Folder& folder) {
        if (self.rank == 1) {
            self.barrier();
            REQUIRE_OK(comm_join(&newcomer.handle, nullptr));
            return check_grown(newcomer, size / 2, 1);
        }
        comm_unique_id_t id{};
        REQUIRE_OK(comm_get_unique_id(&id));
        std::array<Comm, size> comms;
        const auto on_first = [&](int ranks, const std::function<void(int, Comm&)>& body) {
            std::vector<std::jthread> threads;
            threads.reserve(size);
            for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(body, rank, std::ref(*(comms.data() + rank)));
        };
        on_first(size,
                 [&](int rank, Comm& comm) { CHECK(comm_init_rank(&comm.handle, size, &id, rank, nullptr) == 0); });
        REQUIRE(std::filesystem::exists(folder.file()));
        for (Comm& comm : std::span(comms).last(size / 2)) comm.destroy();
        self.barrier();
        on_first(size / 2, [](int /*rank*/, Comm& comm) {
            REQUIRE_OK(shrink(comm));
            REQUIRE_OK(grow(comm, 1));
            check_grown(comm, size / 2, 1);
            REQUIRE_OK(comm.destroy());
        });
    });
}

TEST_CASE("a process joins after every rank of the first init has gone") {
    const Tally turn;
    run(1, {.size = 3, .victims = {0, 1}}, [&](Process& self, Comm& comm, const Folder& /*folder*/) {
        if (self.rank > 0) {
            turn.await(2 * (self.rank - 1));
            REQUIRE_OK(comm_join(&comm.handle, nullptr));
            check_grown(comm, 1, 1);
            turn.await(2 * self.rank - 1);
            kill(self.pid_of(self.rank - 1), SIGKILL);
            REQUIRE_ERROR(faults::await_failure(comm), COMM_ERR_PEER_LOST, faults::named(0));
            REQUIRE_OK(shrink(comm));
            turn.add();
        }
        if (self.rank == 2) return faults::check_survivors(comm, 1, {1});
        REQUIRE_OK(grow(comm, 1));
        check_grown(comm, 1, 1);
        turn.add();
        faults::idle();
    });
}

TEST_CASE("a newcomer that waits when rank 0 dies is taken in, with a copy of the first file") {
    const Tally known;
    run(3, logging(4, {0}), [&](Process& self, Comm& comm, const Folder& folder) {
        if (self.rank == 3) {
            const std::string copy = folder.file("copy");
            folder.write(folder.read(), "copy");
            comm_config_t config = COMM_CONFIG_INIT;
            config.job_file = copy.c_str();
            REQUIRE_OK(comm_join(&comm.handle, &config));
        } else {
            await_newcomers(1);
            known.meet(3);
            if (self.rank == 0) faults::die();
            REQUIRE_ERROR(faults::sum(comm), COMM_ERR_PEER_LOST, faults::named(0));
            REQUIRE_OK(shrink(comm));
            CHECK(folder.read().find(" " + std::to_string(self.pid_of(0)) + " ") == std::string::npos);
            REQUIRE_OK(grow(comm, 0));
        }
        check_grown(comm, 2, 1);
    });
}

TEST_CASE("a newcomer that dies or freezes while it waits harms no one") {
    faults::side_by_side(2, [](size_t index) {
        const Tally struck;
        run(2, logging(4, {2}), [&](Process& self, Comm& comm, const Folder& /*folder*/) {
            if (self.rank == 0) {
                await_newcomers(1);
                kill(self.pid_of(2), index == 0 ? SIGKILL : SIGSTOP);
                await_halt(self.pid_of(2));
                struck.add();
            }
            if (self.rank != 2) struck.await(1);
            REQUIRE_OK(self.rank < 2 ? grow(comm, 1) : comm_join(&comm.handle, nullptr));
            check_grown(comm, 2, 1);
        });
    });
}

TEST_CASE("a member's death ends the others' grow, and the newcomer goes on waiting") {
    faults::side_by_side(2, [](size_t index) {
        const auto victim = static_cast<int>(index);
        const Tally shrunk;
        run(3, {.size = 5, .victims = {victim}}, [&](Process& self, Comm& comm, const Folder& /*folder*/) {
            if (self.rank == 4) shrunk.await(2);
            if (self.rank >= 3) {
                REQUIRE_OK(comm_join(&comm.handle, nullptr));
            } else {
                if (self.rank == victim) faults::signal_after(SIGKILL, 300ms);
                REQUIRE_ERROR(grow(comm, 2), COMM_ERR_PEER_LOST, faults::named(victim));
                REQUIRE_OK(shrink(comm));
                shrunk.add();
                REQUIRE_OK(grow(comm, 2));
            }
            check_grown(comm, 2, 2);
        });
    });
}

TEST_CASE("an abort or a revoke ends a grow on every rank") {
    for (const auto end : {comm_abort, comm_revoke}) {
        run(3, {.size = 3}, [&](Process& self, Comm& comm, const Folder& /*folder*/) {
            const std::jthread ender([&] {
                sleep_for(200ms);
                if (self.rank == 1) end(comm);
            });
            Comm grown;
            CHECK(comm_grow(comm, 1, &grown.handle, nullptr) != COMM_OK);
            CHECK(std::string(comm_last_error()).find(faults::named(1)) != std::string::npos);
            CHECK(comm_async_error(comm) != COMM_OK);
        });
    }
}

TEST_CASE("a part grows, though the file named other ranks, and a later init leaves the file alone") {
    run(3, {.size = 4}, [](Process& self, Comm& comm, const Folder& folder) {
        const std::string first = folder.read();
        self.barrier();
        Comm part;
        if (self.rank < 3) {
            Comm alone;
            comm_unique_id_t id{};
            REQUIRE_OK(comm_get_unique_id(&id));
            REQUIRE_OK(comm_init_rank(&alone.handle, 1, &id, 0, nullptr));
            CHECK(folder.read() == first);
            REQUIRE_OK(comm_split(comm, self.rank == 0 ? 0 : 1, 0, &part.handle, nullptr));
        }
        self.barrier();
        if (self.rank == 0) {
            Comm only;
            const std::array others{1, 2};
            REQUIRE_OK(comm_shrink_excluding(comm, others.data(), 2, &only.handle, nullptr));
            CHECK(folder.read().find(" " + std::to_string(self.pid_of(1)) + " ") == std::string::npos);
        }
        self.barrier();
        if (self.rank > 0) {
            if (self.rank < 3) sleep_for(100ms);
            REQUIRE_OK(self.rank < 3 ? grow(part, 1) : comm_join(&part.handle, nullptr));
            check_grown(part, 2, 1);
        }
        self.barrier();
    });
}

TEST_CASE("parts grow side by side, and the last rank of one shrinks after another has grown") {
    const Tally grown;
    run(4, {.size = 6, .victims = {3}}, [&](Process& self, Comm& comm, const Folder& /*folder*/) {
        Comm part;
        if (self.rank < 4) REQUIRE_OK(comm_split(comm, std::min(self.rank, 2), 0, &part.handle, nullptr));
        if (self.rank < 2 || self.rank >= 4) {
            REQUIRE_OK(self.rank < 2 ? grow(part, 1) : comm_join(&part.handle, nullptr));
            check_grown(part, 1, 1);
            return grown.meet(5);
        }
        grown.await(4);
        if (self.rank == 3) faults::die();
        REQUIRE_OK(shrink(part));
        faults::check_survivors(part, 0, {0});
        grown.add();
    });
}

TEST_CASE("a newcomer of a later init lets the next one in, whatever its folder, and the name stays") {
    const Tally turn;
    const Folder elsewhere;
    run(1, logging(3), [&](Process& self, Comm& comm, const Folder& folder) {
        std::filesystem::current_path(folder.file(""));
        setenv("COMM_JOB_FILE", "job", 1);
        setenv("COMM_NAME", "workers", 1);
        Comm later;
        if (self.rank == 0) {
            REQUIRE_OK(comm_init(&later.handle, nullptr));
            std::filesystem::current_path(elsewhere.file(""));
            await_newcomers(1);
            REQUIRE_OK(grow(later, 1));
            comm.destroy();
            turn.add();
        } else {
            turn.await(self.rank - 1);
            REQUIRE_OK(comm_join(&later.handle, nullptr));
        }
        if (self.rank < 2) REQUIRE_OK(grow(later, 1));
        check_grown(later, 2, 1);
        CHECK_FALSE(std::filesystem::exists(elsewhere.file()));
        self.barrier();
        if (self.rank == 0) REQUIRE_OK(comm_abort(later));
        if (self.rank == 0) REQUIRE_ERROR(comm_barrier(later), COMM_ERR_ABORTED, R"(communicator "workers")");
    });
}

TEST_CASE("the file of a large job names some of its ranks, and every host") {
    const auto host = [](int rank) { return harness::Environment{{"COMM_HOST_ID", rank == 17 ? "last" : "first"}}; };
    run(18, {.size = 19, .environment_of = host}, [](Process& self, Comm& comm, const Folder& folder) {
        const std::string file = folder.read();
        CHECK(std::ranges::count(file, '\n') == 2 + 16);
        CHECK(file.find(" " + std::to_string(self.pid_of(17)) + " ") != std::string::npos);
        self.barrier();
        REQUIRE_OK(self.rank < 18 ? grow(comm, 1) : comm_join(&comm.handle, nullptr));
        REQUIRE_OK(faults::sum(comm));
    });
}

TEST_CASE("a rank that was left out while frozen does not go on alone once the job has grown") {
    const Tally grown;
    run(3, {.size = 4}, [&](Process& self, Comm& comm, const Folder& /*folder*/) {
        const comm_config_t brief = with_timeout("2s");
        const comm_config_t patient = with_timeout("2min");
        if (self.rank == 0) {
            raise(SIGSTOP);
            Comm alone;
            REQUIRE_ERROR(comm_shrink(comm, &alone.handle, nullptr), COMM_ERR_PEER_LOST, "have gone on without it");
            return;
        }
        if (self.rank < 3) {
            Comm survivors;
            await_halt(self.pid_of(0));
            REQUIRE_OK(comm_shrink(comm, &survivors.handle, &brief));
            comm.destroy();
            REQUIRE_OK(comm_grow(survivors, 1, &comm.handle, &patient));
        } else {
            REQUIRE_OK(comm_join(&comm.handle, nullptr));
        }
        check_grown(comm, 2, 1);
        grown.meet(3);
        if (self.rank == 1) kill(self.pid_of(0), SIGCONT);
    });
}

// As when its virtual machine was paused: it has heard nothing, and finds every port of the old job closed.
TEST_CASE("nor does one that was also cut off" * NEEDS_HOSTS) {
    faults::on_hosts(2, [](const faults::Hosts& hosts) {
        const Tally grown;
        const auto enter = [&](int rank) { hosts.enter(rank == 0 ? 0 : 1); };
        run(3, {.size = 4, .victims = {1, 2, 3}, .prepare = enter},
            [&](Process& self, Comm& comm, const Folder& folder) {
                if (self.rank == 0) {
                    hosts.run(0,
                              "nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; policy "
                              "drop; }'");
                    grown.meet(4);
                    // The others' kernels would go on sending what they said last, though not for minutes.
                    hosts.run(1, "ss --kill dst " + faults::Hosts::address(0) + " >/dev/null");
                    hosts.run(0, "nft delete table ip cut");
                    std::filesystem::remove(folder.file());
                    REQUIRE_ERROR(shrink(comm), COMM_ERR_PEER_LOST, "has gone on and grown without it");
                    return;
                }
                grown.await(1);
                if (self.rank < 3) {
                    const comm_config_t brief = with_timeout("2s");
                    Comm survivors;
                    REQUIRE_OK(comm_shrink(comm, &survivors.handle, &brief));
                    comm.destroy();
                    REQUIRE_OK(grow(survivors, 1, "2min"));
                    std::swap(comm.handle, survivors.handle);
                } else {
                    REQUIRE_OK(comm_join(&comm.handle, nullptr));
                }
                grown.add();
                faults::idle();
            });
    });
}

// The last rank may go on only if the port of rank 0 refuses it.
TEST_CASE("newcomers that wait leave the ports of a dead rank closed" * NEEDS_HOSTS) {
    faults::on_hosts(1, [](const faults::Hosts& hosts) {
        faults::Job job = logging(5, {0, 2, 3, 4});
        job.prepare = [&, capture_log = job.prepare](int rank) {
            hosts.enter(0);
            capture_log(rank);
            if (rank != 1) setenv("COMM_PORT_RANGE", "20000-20002", 1);
        };
        run(2, job, [](Process& self, Comm& comm, const Folder& /*folder*/) {
            if (self.rank == 0) faults::die();
            if (self.rank == 1) {
                await_newcomers(3);
                REQUIRE_OK(shrink(comm));
            } else {
                await_halt(self.pid_of(0));
            }
            REQUIRE_OK(self.rank == 1 ? grow(comm, 1) : comm_join(&comm.handle, nullptr));
            check_grown(comm, 1, 1);
            if (self.rank > 1) faults::idle();
        });
    });
}

TEST_CASE("newcomers come from a member's host and from a new one" * NEEDS_HOSTS) {
    faults::on_hosts(3, [](const faults::Hosts& hosts) {
        const std::array host_of{0, 1, 1, 2};
        run(2, {.size = 4, .prepare = [&](int rank) { hosts.enter(host_of.at(static_cast<size_t>(rank))); }},
            [](Process& self, Comm& comm, const Folder& /*folder*/) {
                REQUIRE_OK(self.rank < 2 ? grow(comm, 2) : comm_join(&comm.handle, nullptr));
                check_grown(comm, 2, 2);
                if (self.rank >= 2) CHECK(std::string(comm_get_transport(comm, 1)) == (self.rank == 2 ? "shm" : "tcp"));
            });
    });
}

TEST_SUITE_END();
