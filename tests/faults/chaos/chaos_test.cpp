// Each round brings one fault on a random rank, inside init, a call, a split, a shrink or a destroy, and the ranks
// shrink and go on. CHAOS_ROUNDS, CHAOS_SEED (of the first round), CHAOS_LANES (rounds at once) and CHAOS_FAULTS
// (names, between commas) choose what runs.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "tests/faults/chaos/player.hpp"
#include "tests/faults/chaos/write_trap.hpp"

using namespace faults;

TEST_SUITE_BEGIN("chaos");

namespace {

// Kills come most often, since their rounds wait for nothing.
constexpr const char* usual_faults =
    "kill,freeze,one_allocation,kill,cut,suspend_rank,kill,all_allocations,suspend_job";
constexpr size_t rounds_for_coverage = 200;  // of each fault

// Of the rounds with one fault.
struct Counts {
    std::array<std::atomic<unsigned>, phase_names.size()> landed;
    std::atomic<unsigned> named;      // a peer's error named the victim
    std::atomic<unsigned> recovered;  // ranks went on without the victim
};

struct Totals {
    std::atomic<unsigned> begun;
    std::atomic<unsigned> in_mid_write;
    std::array<Counts, fault_names.size()> counts;

    [[nodiscard]] Counts& of(Fault fault) { return counts.at(static_cast<size_t>(fault)); }
};

// Descriptors, threads and shared mappings.
std::array<ptrdiff_t, 3> resources() {
    const auto entries = [](const char* path) { return std::distance(std::filesystem::directory_iterator(path), {}); };
    ptrdiff_t mappings = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
        mappings += line.find("memfd:libcomm-") != std::string::npos && line.find("-pool") == std::string::npos ? 1 : 0;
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

void play(const Round& round, Board& board) {
    const std::optional<Hosts> hosts = round.fault == Fault::cut ? std::make_optional<Hosts>(2) : std::nullopt;
    Job job{.size = round.size, .victims = {round.fault == Fault::kill ? round.victim : -1, round.casualty}};
    if (round.has_short_timeout()) job.environment = {{"COMM_TIMEOUT", std::to_string(Round::short_timeout.count())}};
    harness::run_processes(job, [&](Process& self) {
        if (hosts) hosts->enter(self.rank == round.victim ? 1 : 0);
        setenv("COMM_HOST_ID", std::to_string(self.rank % round.hosts).c_str(), 1);
        open_pool();
        start_first_thread();
        const auto before = resources();
        play_rank(round, board, self, hosts ? &*hosts : nullptr);
        // A thread that has been joined stays listed for a moment.
        for (int wait = 0; wait < 1000 && resources() != before; ++wait) sleep_for(10ms);
        CHECK((resources() == before));
    });
}

int ranks_that(const Board& board, std::atomic<bool> Report::* flag) {
    int ranks = 0;
    for (size_t rank = 0; rank < board.reports.size(); ++rank) ranks |= (board.reports.at(rank).*flag ? 1 : 0) << rank;
    return ranks;
}

// Of any two communicators that shrinks have made, one must hold the other.
void check_one_job(const Board& board) {
    std::vector<int> made;
    for (const Report& report : board.reports)
        made.insert(made.end(), report.survivors.begin(), report.survivors.end());
    std::ranges::sort(made);
    for (size_t next = 1; next < made.size(); ++next)
        CHECK_MESSAGE((made[next - 1] & ~made[next]) == 0, "the job has split in two");
}

void check_nobody_dropped(const Round& round, Board& board) {
    int alive = ranks_that(board, &Report::began);
    if (board.victim_gone) alive &= ~(1 << round.victim);
    if (round.casualty >= 0) alive &= ~(1 << round.casualty);
    for (int rank = 0; rank < round.size; ++rank) {
        if ((alive & 1 << rank) != 0) CHECK_MESSAGE(board.of(rank).ended_with.load() == alive, "rank ", rank);
    }
}

// The victim enters a last barrier only after its cable is out.
void check_cut_was_felt(const Round& round, Board& board) {
    for (int rank = 0; rank < round.size; ++rank) {
        if (rank != round.victim) CHECK_MESSAGE((board.of(rank).ended_with & 1 << round.victim) == 0, "rank ", rank);
    }
}

std::string last_errors(const Board& board) {
    std::string errors;
    for (size_t rank = 0; rank < board.reports.size(); ++rank) {
        const std::string_view error = board.reports.at(rank).last_error.data();
        if (!error.empty()) errors += fmt::format("rank {} last failed {}\n", rank, error);
    }
    return errors;
}

void judge(const Round& round, Board& board) {
    INFO(last_errors(board));
    check_one_job(board);
    if (round.fault == Fault::cut) {
        if (!round.aims_at_last_destroy()) check_cut_was_felt(round, board);
        return;
    }
    // A short timeout excuses failures only where a call really has waited, with its process running.
    if (round.has_short_timeout() && ranks_that(board, &Report::waited_long) != 0) return;
    check_nobody_dropped(round, board);
    if (!board.struck || round.has_short_timeout()) CHECK(ranks_that(board, &Report::failed) == 0);
}

void count(const Round& round, const Board& board, Counts& counts) {
    const int victim = 1 << round.victim;
    const auto without_victim = [&](const Report& report) {
        return report.ended_with != 0 && (report.ended_with & victim) == 0;
    };
    if (board.struck) ++counts.landed.at(static_cast<size_t>(board.landed.load()));
    if ((ranks_that(board, &Report::named_victim) & ~victim) != 0) ++counts.named;
    if (std::ranges::any_of(board.reports, without_victim)) ++counts.recovered;
}

std::vector<Fault> chosen_faults() {
    const char* const chosen = std::getenv("CHAOS_FAULTS");
    std::istringstream names(chosen != nullptr ? chosen : usual_faults);
    std::vector<Fault> faults;
    for (std::string name; std::getline(names, name, ',');) {
        const auto* const found = std::ranges::find(fault_names, name);
        REQUIRE_MESSAGE(found != fault_names.end(), "CHAOS_FAULTS has an unknown name: ", name);
        faults.push_back(static_cast<Fault>(found - fault_names.begin()));
    }
    if (std::ranges::count(faults, Fault::cut) > 0 && !can_make_hosts()) {
        MESSAGE("skipped: chaos that cuts off a rank: " WHAT_HOSTS_NEED);
        std::erase(faults, Fault::cut);
    }
    REQUIRE_MESSAGE(!faults.empty(), "CHAOS_FAULTS leaves nothing to run");
    return faults;
}

void print(Totals& totals, const std::set<Fault>& faults) {
    fmt::print("{:16}", "strikes inside");
    for (const std::string_view phase : phase_names) fmt::print("{:>9}", phase);
    fmt::print(" | victim named  left behind\n");
    for (const Fault fault : faults) {
        const Counts& counts = totals.of(fault);
        fmt::print("{:16}", name_of(fault));
        for (const unsigned strikes : counts.landed) fmt::print("{:9}", strikes);
        fmt::print(" | {:12} {:12}\n", counts.named.load(), counts.recovered.load());
    }
    fmt::print("kills that were timed to a write on the segment: {}\n", totals.in_mid_write.load());
}

// What depends on timing in any one round is asked of many together.
void check_coverage(Fault fault, const Counts& counts) {
    INFO(name_of(fault));
    for (size_t phase = 0; phase < static_cast<size_t>(Phase::outside); ++phase)
        CHECK_MESSAGE(counts.landed.at(phase) > 0, "no strike landed inside ", phase_names.at(phase));
    if (fault == Fault::suspend_rank || fault == Fault::suspend_job) return;
    CHECK(counts.named > 0);
    CHECK(counts.recovered > 0);
}

}  // namespace

TEST_CASE("chaos brings no hang, crash, wrong result, wrong culprit, dropped rank, late write, leak or second job") {
    const std::vector<Fault> faults = chosen_faults();
    const unsigned first = number_from("CHAOS_SEED", 0);
    const unsigned rounds = number_from("CHAOS_ROUNDS", 30);
    const Shared<Totals> totals;
    side_by_side(number_from("CHAOS_LANES", 10), [&](size_t /*lane*/) {
        for (unsigned index = totals->begun++; index < rounds; index = totals->begun++) {
            const Round round(first + index, faults);
            INFO(round.description(), "; to repeat this round: CHAOS_ROUNDS=1 CHAOS_SEED=", round.seed);
            // In a process of its own, which a cut takes off the network.
            const std::string failures = harness::failures_of({.size = 1, .watchdog = 60min}, [&](Process& /*judge*/) {
                const Shared<Board> board;
                play(round, *board);
                judge(round, *board);
                count(round, *board, totals->of(round.fault));
                if (board->in_mid_write) ++totals->in_mid_write;
            });
            CHECK_MESSAGE(failures.empty(), failures);
        }
    });
    const std::set<Fault> kinds(faults.begin(), faults.end());
    print(*totals, kinds);
    if (rounds < rounds_for_coverage * faults.size()) return;
    for (const Fault fault : kinds) check_coverage(fault, totals->of(fault));
    if (can_trap_writes && kinds.contains(Fault::kill) && std::getenv("COMM_TRANSPORTS") == nullptr)
        CHECK(totals->in_mid_write > 0);
}

TEST_SUITE_END();
