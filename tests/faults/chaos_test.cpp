// Each round kills, freezes or cuts off a random rank at a random moment, and lets the rest shrink and go on.
// CHAOS_ROUNDS, CHAOS_SEED (of the first round), CHAOS_LANES (rounds at once) and CHAOS_FAULTS (1: only kills, 2: no
// cuts) choose what runs.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <optional>

#include "tests/faults/faults.hpp"
#include "tests/faults/hosts.hpp"
#include "tests/faults/workload.hpp"

using namespace faults;

TEST_SUITE_BEGIN("chaos");

namespace {

constexpr int most_ranks = 6;
constexpr int calls = 12;
constexpr int in_init = -1;

enum class Fault : uint8_t { kill, freeze, cut };

struct Round {
    Round(unsigned round_seed, unsigned faults) : seed(round_seed), fault(static_cast<Fault>(seed % faults)) {}

    unsigned seed;
    Fault fault;
    std::mt19937 random{seed};
    int size = 3 + pick(most_ranks - 2);
    int victim = pick(size);
    int hosts = 1 + pick(size);  // as COMM_HOST_ID has it
    int call = in_init + pick(calls / 2);
    microseconds delay{pick(3000)};  // after the start of that call
    microseconds thaw{pick(3'000'000)};

    int pick(int count) { return static_cast<int>(random() % static_cast<unsigned>(count)); }
};

// What the ranks tell the process that judges the round. Sets of ranks are masks.
struct Board {
    Tally began;
    std::array<Tally, most_ranks> went_on_with;
    Tally finished;
};

// Descriptors, threads and shared mappings.
std::array<ptrdiff_t, 3> resources() {
    const auto entries = [](const char* path) { return std::distance(std::filesystem::directory_iterator(path), {}); };
    ptrdiff_t mappings = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
        mappings += line.find("memfd:libcomm-link") != std::string::npos ? 1 : 0;
    return {entries("/proc/self/fd"), entries("/proc/self/task"), mappings};
}

// The pool keeps its newest arena for the life of the process.
void open_pool() {
    void* memory = nullptr;
    REQUIRE_OK(comm_mem_alloc(1, COMM_HOST, &memory));
    REQUIRE_OK(comm_mem_free(memory));
}

// ThreadSanitizer starts a thread of its own beside a process's first, and keeps it.
void start_first_thread() {
    pid_t thread = 0;
    std::thread([&] { thread = gettid(); }).join();
    while (std::filesystem::exists(fmt::format("/proc/self/task/{}", thread))) sleep_for(1ms);
}

class Player {
public:
    Player(const Round& round, const Hosts* hosts, const Board& board, Process& self)
        : round_(round), hosts_(hosts), board_(board), self_(self) {}

    void play() {
        comm_status_t status = comm_.init(self_, [&](auto /*peer_infos*/) { reach(in_init); });
        if (status == COMM_OK) board_.began.add(1 << self_.rank);
        for (int call = 0; call < calls && status == COMM_OK; ++call) {
            reach(call);
            status = before_.next_call(comm_);
        }
        if (status == COMM_OK) status = comm_barrier(comm_);
        check_failure(status);
        if (status != COMM_OK && comm_.handle != nullptr) go_on();
        // A rank that had exited would no longer count against those that it left behind.
        if (!is_victim() || round_.fault != Fault::kill)
            board_.finished.meet(round_.size - (round_.fault == Fault::kill ? 1 : 0));
        CHECK(before_.untouched());
        CHECK(after_.untouched());
    }

private:
    [[nodiscard]] bool is_victim() const { return self_.rank == round_.victim; }

    // The victim makes its last call only once the fault has struck.
    void reach(int call) {
        if (!is_victim()) return;
        if (call == round_.call) strike();
        if (call != calls - 1) return;
        if (round_.fault == Fault::kill) idle();
        sleep_for(round_.delay);
        if (cutter_.joinable()) cutter_.join();
    }

    void strike() {
        if (round_.fault == Fault::cut) {
            cutter_ = std::jthread([this] {
                sleep_for(round_.delay);
                hosts_->unplug(1);
            });
        } else if (round_.fault == Fault::freeze) {
            freeze_after(round_.delay, round_.thaw);
        } else {
            signal_after(SIGKILL, round_.delay);
        }
    }

    // With a short timeout, a busy machine can make any rank the late one. A rank that is cut off may have all that it
    // needs to finish.
    void check_failure(comm_status_t status) const {
        if (round_.fault == Fault::kill) {
            REQUIRE_ERROR(status, COMM_ERR_PEER_LOST, named(round_.victim));
        } else if ((round_.fault == Fault::cut && !is_victim()) || status != COMM_OK) {
            REQUIRE_ERROR(status, status == COMM_ERR_PEER_LOST ? status : COMM_ERR_TIMEOUT, "rank ");
        }
    }

    void go_on() {
        comm_status_t status = comm_shrink(comm_, &survivors_.handle, nullptr);
        if (status == COMM_OK) {
            for (int rank = 0; rank < comm_get_size(survivors_); ++rank) {
                board_.went_on_with[static_cast<size_t>(self_.rank)].add(1 << comm_get_parent_rank(survivors_, rank));
            }
        }
        for (int call = 0; call < 3 && status == COMM_OK; ++call) status = after_.next_call(survivors_);
        if (round_.fault == Fault::kill) REQUIRE_OK(status);
    }

    const Round& round_;
    const Hosts* hosts_;
    const Board& board_;
    Process& self_;
    Workload before_{round_.seed};
    Workload after_{~round_.seed};
    Comm comm_;
    Comm survivors_;
    std::jthread cutter_;
};

// Says whether any ranks went on without the victim.
bool play(const Round& round) {
    const std::optional<Hosts> hosts = round.fault == Fault::cut ? std::make_optional<Hosts>(2) : std::nullopt;
    const Board board;
    const Job job{.size = round.size,
                  .environment = {{"COMM_TIMEOUT", round.fault == Fault::kill ? "2min" : "1s"}},
                  .victims = {round.fault == Fault::kill ? round.victim : -1}};
    harness::run_processes(job, [&](Process& self) {
        if (hosts) hosts->enter(self.rank == round.victim ? 1 : 0);
        setenv("COMM_HOST_ID", std::to_string(self.rank % round.hosts).c_str(), 1);
        open_pool();
        start_first_thread();
        const auto before = resources();
        Player(round, hosts ? &*hosts : nullptr, board, self).play();
        // A thread that has been joined stays listed for a moment.
        for (int wait = 0; wait < 1000 && resources() != before; ++wait) sleep_for(10ms);
        CHECK((resources() == before));
    });

    const int victim = 1 << round.victim;
    bool recovered = false;
    for (int rank = 0; rank < round.size; ++rank) {
        const int mine = board.went_on_with[static_cast<size_t>(rank)].count();
        const int others = board.began.count() & ~victim;
        if (round.fault == Fault::kill && (others & 1 << rank) != 0) CHECK(mine == others);
        for (const Tally& other : board.went_on_with) {
            const int both = mine & other.count();
            CHECK_MESSAGE((both == mine || both == other.count()), "the job has split in two");
        }
        recovered |= mine != 0 && (mine & victim) == 0;
    }
    return recovered;
}

}  // namespace

TEST_CASE("chaos brings no hang, wrong result, late write, leak or second job") {
    unsigned faults = std::clamp(number_from("CHAOS_FAULTS", 3), 1U, 3U);
    if (faults == 3 && !can_make_hosts()) {
        MESSAGE("skipped: chaos that cuts off a rank: " WHAT_HOSTS_NEED);
        --faults;
    }
    const unsigned first = number_from("CHAOS_SEED", 0);
    const unsigned rounds = number_from("CHAOS_ROUNDS", 30);
    const unsigned lanes = number_from("CHAOS_LANES", 10);
    const Tally recovered;
    side_by_side(lanes, [&](size_t lane) {
        for (auto index = static_cast<unsigned>(lane); index < rounds; index += lanes) {
            INFO("to repeat this round: CHAOS_ROUNDS=1 CHAOS_FAULTS=", faults, " CHAOS_SEED=", first + index);
            side_by_side(1, [&](size_t /*only*/) { recovered.add(play(Round(first + index, faults)) ? 1 : 0); });
        }
    });
    fmt::print("{} rounds, in {} of which survivors went on without the victim\n", rounds, recovered.count());
    CHECK(recovered.count() >= rounds / 6);
}

TEST_SUITE_END();
