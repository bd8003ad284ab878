// Rounds in which ranks are killed and replaced. CHURN_ROUNDS, CHURN_RANKS and CHURN_SEED choose them.
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <numeric>
#include <random>
#include <utility>

#include "tests/join/player.hpp"

using namespace growing;

namespace {

using Clock = std::chrono::steady_clock;

class Supervisor {
public:
    explicit Supervisor(size_t size) : pids_(size) {
        REQUIRE(size <= std::tuple_size_v<decltype(Board::slots)>);
        setenv("COMM_JOB_FILE", folder_.file().c_str(), 1);
        void* const page = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        REQUIRE(page != MAP_FAILED);
        board_ = new (page) Board{};
        for (size_t slot = 0; slot < size; ++slot) start(slot, static_cast<int>(slot));
        await_full_size();
    }
    Supervisor(const Supervisor&) = delete;
    Supervisor& operator=(const Supervisor&) = delete;
    ~Supervisor() {
        for (const pid_t pid : pids_) end(pid);
        munmap(board_, sizeof(Board));
    }

    [[nodiscard]] size_t slot_of(int rank) const {
        size_t slot = 0;
        while (board_->slots.at(slot).rank != rank) ++slot;
        return slot;
    }

    // Its replacement starts at once.
    void kill_and_replace(size_t slot) {
        end(pids_[slot]);
        start(slot, {});
    }

    // Kills the process in `replaced`, so that `struck` grows or joins. False if that call made too few allocations.
    bool strike(size_t struck, size_t replaced, Strike strike) {
        strikes_ = true;
        board_->looks_first = false;
        const int missed = board_->missed_strikes;
        board_->slots.at(struck).strike = strike;
        board_->slots.at(struck).armed = true;
        kill_and_replace(replaced);
        await_full_size();
        return board_->missed_strikes == missed;
    }
    [[nodiscard]] int failed_grows() const { return board_->failed_grows; }

    // Until one communicator has exactly the live processes. Two jobs, or one that has lost a live rank, never do.
    void await_full_size() {
        const std::span slots = std::span(board_->slots).first(pids_.size());
        await([&] {
            const int64_t expected = std::accumulate(pids_.begin(), pids_.end(), int64_t{0});
            return std::ranges::all_of(slots, [&](const auto& one) { return one.sum_of_pids == expected; });
        });
    }

    Usage usage_of(size_t slot) {
        Board::Slot& asked = board_->slots.at(slot);
        asked.wants_usage = true;
        await([&] { return !asked.wants_usage; });
        return asked.usage;
    }

    void finish() {
        board_->stop = true;
        for (pid_t& pid : pids_) {
            int status = -1;
            waitpid(std::exchange(pid, 0), &status, 0);
            CHECK(status == 0);
        }
    }

private:
    void start(size_t slot, std::optional<int> first_rank) {
        board_->slots.at(slot).sum_of_pids = 0;
        std::fflush(nullptr);
        pids_[slot] = fork();
        REQUIRE(pids_[slot] >= 0);
        if (pids_[slot] > 0) return;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (std::getenv("COMM_DEBUG") == nullptr) faults::capture_log();  // every death draws warnings
        play(*board_, slot, static_cast<int>(pids_.size()), first_rank);
    }

    static void end(pid_t pid) {
        if (pid > 0 && kill(pid, SIGKILL) == 0) waitpid(pid, nullptr, 0);
    }

    void await(const std::function<bool()>& condition) {
        for (const auto deadline = Clock::now() + 100s; !condition(); sleep_for(1ms)) {
            REQUIRE_MESSAGE(Clock::now() < deadline, "the job is not back at full size");
            int status = 0;
            const pid_t ended = waitpid(-1, &status, WNOHANG);
            if (ended == 0) continue;
            const auto slot = static_cast<size_t>(std::ranges::find(pids_, ended) - pids_.begin());
            pids_.at(slot) = 0;
            const bool struck =
                WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == exit_for_memory;
            REQUIRE_MESSAGE((strikes_ && struck), "a process has ended by itself, with the wait status ", status);
            start(slot, {});
        }
    }

    Folder folder_;
    Board* board_ = nullptr;
    std::vector<pid_t> pids_;
    bool strikes_ = false;
};

double milliseconds(Clock::duration time) { return std::chrono::duration<double, std::milli>(time).count(); }

}  // namespace

TEST_CASE("a job keeps its size, and its sums, while random ranks and newcomers are killed") {
    faults::on_each_transport([] {
        const size_t size = faults::number_from("CHURN_RANKS", 8);
        const unsigned first = faults::number_from("CHURN_SEED", 0);
        Supervisor supervisor(size);
        std::vector<Clock::duration> recoveries;  // from a single kill
        for (unsigned seed = first; seed < first + faults::number_from("CHURN_ROUNDS", 10); ++seed) {
            INFO("in the round of seed ", seed);
            std::mt19937 random(seed);
            const auto any_slot = [&] { return random() % 3 == 0 ? supervisor.slot_of(0) : random() % size; };
            const size_t victim = any_slot();
            // Further kills fall anywhere in the time that a recovery takes here, and often on the newcomer.
            std::vector<size_t> further(recoveries.empty() ? 0 : random() % std::min<size_t>(4, size - 1));
            for (size_t& slot : further) slot = random() % 3 == 0 ? victim : any_slot();
            const auto killed = Clock::now();
            supervisor.kill_and_replace(victim);
            for (const size_t slot : further) {
                sleep_for(recoveries.back() * std::uniform_real_distribution()(random));
                supervisor.kill_and_replace(slot);
            }
            supervisor.await_full_size();
            if (further.empty()) recoveries.push_back(Clock::now() - killed);
        }
        supervisor.finish();
        std::ranges::sort(recoveries);
        fmt::print("{}, {} ranks: {} single kills to an allreduce at full size: median {:.0f} ms, worst {:.0f} ms\n",
                   std::getenv("COMM_TRANSPORTS"), size, recoveries.size(),
                   milliseconds(recoveries[recoveries.size() / 2]), milliseconds(recoveries.back()));
    });
}

TEST_CASE("a rank that lives through many replacements keeps no descriptor, thread or memory of them") {
    faults::on_each_transport([] {
        Supervisor supervisor(3);
        // The least of a few rounds, since a TCP link now and then has some more blocks for replay.
        const auto run_rounds = [&](unsigned rounds) {
            size_t least_heap = SIZE_MAX;
            Usage usage{};
            for (unsigned round = 0; round < rounds; ++round) {
                supervisor.kill_and_replace(1 + round % 2);
                supervisor.await_full_size();
                usage = supervisor.usage_of(0);
                if (round + 8 >= rounds) least_heap = std::min(least_heap, usage.heap);
            }
            usage.heap = least_heap;
            return usage;
        };
        const Usage before = run_rounds(8);
        const Usage after = run_rounds(8 + faults::number_from("CHURN_ROUNDS", 10));
        // Two ranks may dial each other at once, and keep both connections.
        CHECK(after.descriptors <= before.descriptors + 4);
        CHECK(after.threads <= before.threads);
        CHECK(after.shared_mappings <= before.shared_mappings);
        CHECK(after.heap < before.heap + size_t{96} * 1024);
        supervisor.finish();
    });
}

TEST_CASE("a death or a lack of memory at any point of a grow leaves one job, and a newcomer's death fails no grow") {
    using harness::Failing;
    constexpr int newcomer = 2;  // the others are the leader and another member
    constexpr std::array kinds{Failing::never, Failing::once, Failing::from_then_on};
    faults::side_by_side(3 * kinds.size(), [&](size_t lane) {
        const auto rank = static_cast<int>(lane % 3);
        const Failing failing = kinds.at(lane / 3);
        setenv("COMM_TRANSPORTS", lane % 2 == 0 ? "shm" : "tcp", 1);
        const unsigned stride = faults::number_from("ALLOCATION_STRIDE", 61);
        const unsigned first = faults::number_from("FIRST_ALLOCATION", 1);
        Supervisor supervisor(3);
        // The count varies from one grow to the next.
        for (unsigned allocation = first, misses = 0; misses < 3; allocation += stride) {
            INFO("rank ", rank, " at allocation ", allocation, " with the kind ", lane / 3);
            const bool landed =
                supervisor.strike(supervisor.slot_of(rank), supervisor.slot_of(newcomer), {allocation, failing});
            REQUIRE((landed || allocation > first));
            misses = landed ? 0 : misses + 1;
            if (rank == newcomer && failing == Failing::never) REQUIRE(supervisor.failed_grows() == 0);
        }
        supervisor.finish();
    });
}
