// Link chaos on five cards of tests/softroce/fabric. Ranks 0 and 1 have two cards each, rank 2 has one, and rank 3 has
// only TCP, so that every kind of fault always finds something to break.
#include <algorithm>

#include "tests/faults/link_chaos.hpp"
#include "tests/faults/resets.hpp"
#include "tests/transport/rdma/jobs.hpp"
#include "tests/transport/rdma/shim.hpp"
#include "tests/transport/rdma/switch.hpp"

using namespace rdma_jobs;
using guest::Switch;

namespace {

constexpr int ranks_with_cards = 3;

std::vector<int> cards_of(int rank) { return rank < 2 ? std::vector{2 * rank, 2 * rank + 1} : std::vector{4}; }

harness::Job mixed_job() {
    harness::Job four = job_on_switch(4, 2, "rdma,tcp");
    four.environment["COMM_IB_TIMEOUT"] = "16";
    four.environment_of = [usual = four.environment_of](int rank) {
        Environment environment = usual(rank);
        if (rank == 0) environment["COMM_IB_REGISTER"] = "1";
        if (rank == 1) environment["COMM_IB_REGISTER"] = "0";
        if (rank == 2) environment["COMM_IB_HCA"] = "=nic4";
        if (rank == 3) environment["COMM_TRANSPORTS"] = "tcp";
        return environment;
    };
    return four;
}

bool unplug_one(int victim, size_t choice) {
    const std::vector<int> cards = cards_of(victim);
    Switch::unplug(cards[choice % cards.size()]);
    return true;
}

bool unplug_all(int victim, size_t /*choice*/) {
    std::ranges::for_each(cards_of(victim), Switch::unplug);
    return true;
}

void plug_all(int victim) { std::ranges::for_each(cards_of(victim), Switch::plug); }

void await_rdma(Rank& self) {
    await("every pair with cards to return to rdma", [&] {
        std::vector<int> blocks(static_cast<size_t>(self.size));
        REQUIRE_OK(comm_alltoall_in_place(blocks.data(), 1, COMM_INT32, self.comm, nullptr));
        int elsewhere = 0;
        for (int peer = 0; peer < ranks_with_cards && self.rank < ranks_with_cards; ++peer) {
            if (peer != self.rank && transport_to(self, peer) != "rdma") ++elsewhere;
        }
        return std::ranges::max(self.allgather(elsewhere)) == 0;
    });
}

}  // namespace

TEST_CASE_FIXTURE(Switch, "pulled cables, queue pairs in error and resets fail no call and change no bit") {
    const std::vector<faults::LinkFault> kinds{
        {"a pulled cable", {0, 1, 2}, unplug_one, plug_all},
        {"a queue pair in error",
         {0, 1, 2},
         [](int /*victim*/, size_t choice) { return shim::break_queue_pair(choice); }},
        {"every cable pulled", {0, 1, 2}, unplug_all, plug_all},
        {"a TCP reset",
         {0, 1, 2, 3},
         [](int /*victim*/, size_t choice) { return faults::reset_connection(faults::Carrying::data, choice); }},
    };
    faults::run_link_chaos(mixed_job(),
                           {.faults = kinds, .rounds = 10, .largest = 2 * mib, .check_mended = await_rdma});
}
