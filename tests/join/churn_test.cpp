// Seeded rounds in which ranks are killed and replaced. CHURN_ROUNDS, CHURN_RANKS and CHURN_SEED choose them.
#include <fmt/core.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "tests/join/support.hpp"

using namespace growing;

TEST_SUITE_BEGIN("churn");

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t most_ranks = 64;

struct Usage {
    ptrdiff_t descriptors;
    ptrdiff_t threads;
    ptrdiff_t shared_mappings;
    size_t heap;

    static Usage now() {
        const auto entries = [](const char* path) {
            return std::distance(std::filesystem::directory_iterator(path), {});
        };
        const std::string maps = comm::contents_of("/proc/self/maps");
        ptrdiff_t shared = 0;
        for (size_t at = maps.find("-s "); at != std::string::npos; at = maps.find("-s ", at + 1)) ++shared;
        return {entries("/proc/self/fd"), entries("/proc/self/task"), shared, mallinfo2().uordblks};
    }
};

// What the supervisor and the ranks share. A process keeps its slot, whatever its rank.
struct Board {
    struct Slot {
        std::atomic<int64_t> sum_of_pids;  // in its latest allreduce at full size
        std::atomic<int> rank;
        std::atomic<bool> wants_usage;
        Usage usage;
    };
    comm_unique_id_t id;
    std::atomic<bool> has_id;
    std::atomic<bool> stop;
    std::array<Slot, most_ranks> slots;
};

[[noreturn]] void give_up(const std::string& why) {
    fmt::print("pid {}: {}\n", getpid(), why);
    std::fflush(stdout);
    _exit(1);
}

void require(comm_status_t status, const char* call) {
    if (status != COMM_OK) give_up(fmt::format("{}: {}", call, comm_last_error()));
}

// A program that goes on whatever dies: it shrinks after any failure, and grows whenever it is too small.
class Player {
public:
    Player(Board& board, size_t slot, int full_size) : board_(board), slot_(board.slots.at(slot)), full_(full_size) {}

    void play(std::optional<int> first_rank) {
        const Usage before = Usage::now();
        if (first_rank == 0) require(comm_get_unique_id(&board_.id), "id");
        if (first_rank == 0) board_.has_id = true;
        while (!board_.has_id) sleep_for(1ms);
        require(first_rank ? comm_init_rank(&comm_.handle, full_, &board_.id, *first_rank, nullptr)
                           : comm_join(&comm_.handle, nullptr),
                "init or join");
        for (size_t step = 0; !stopped_;) {
            const bool small = comm_get_size(comm_) < full_;
            comm_status_t status = sum(step++);
            // Once in four times it only looks for newcomers, as a program does that trains on meanwhile.
            if (status == COMM_OK && small) status = grow(comm_, dice_ % 4 == 0 ? 0 : full_ - comm_get_size(comm_));
            if (status != COMM_OK && status != COMM_ERR_PEER_LOST && status != COMM_ERR_ABORTED)
                require(status, "call");
            if (status != COMM_OK) require(shrink(comm_), "shrink");
            if (status != COMM_OK || small) step = 0;
        }
        require(comm_.destroy(), "destroy");
        const auto left_over = [&] {
            const Usage after = Usage::now();
            return after.threads > before.threads || after.descriptors > before.descriptors ||
                   after.shared_mappings > before.shared_mappings;
        };
        for (int pause = 0; pause < 1000 && left_over(); ++pause) sleep_for(10ms);  // a joined thread lingers in /proc
        if (left_over()) give_up("a thread, descriptor or shared mapping has outlived the last communicator");
    }

private:
    comm_status_t sum(size_t step) {
        constexpr size_t words = 3;
        const int64_t rank = comm_get_rank(comm_);
        const int64_t size = comm_get_size(comm_);
        std::vector<int64_t> values(step % 8 == 1 ? 20'000 : 16);
        for (size_t i = 0; i < values.size(); ++i) values[i] = (rank + 1) * static_cast<int64_t>(i + step);
        values[0] = getpid();
        values[1] = board_.stop ? 1 : 0;
        values[2] = random_() % 1000;
        const comm_status_t status =
            comm_allreduce(values.data(), values.data(), values.size(), COMM_INT64, COMM_SUM, comm_, nullptr);
        if (status != COMM_OK) return status;
        for (size_t i = words; i < values.size(); ++i) {
            if (values[i] != size * (size + 1) / 2 * static_cast<int64_t>(i + step)) give_up("a sum is wrong");
        }
        stopped_ = values[1] > 0;
        dice_ = values[2];
        if (size < full_) return status;
        slot_.rank = static_cast<int>(rank);
        slot_.sum_of_pids = values[0];
        if (step > 8 && slot_.wants_usage) {
            slot_.usage = Usage::now();
            slot_.wants_usage = false;
        }
        sleep_for(1ms);
        return status;
    }

    Board& board_;
    Board::Slot& slot_;
    int full_;
    Comm comm_;
    std::minstd_rand random_{faults::number_from("CHURN_SEED", 0) + 1};
    int64_t dice_ = 0;  // alike on all ranks
    bool stopped_ = false;
};

class Supervisor {
public:
    explicit Supervisor(size_t size) : pids_(size) {
        REQUIRE(size <= most_ranks);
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

    // Until one communicator has exactly the live processes. Two jobs, or one that has lost a live rank, never do.
    void await_full_size() {
        const int64_t expected = std::accumulate(pids_.begin(), pids_.end(), int64_t{0});
        const std::span slots = std::span(board_->slots).first(pids_.size());
        await([&] { return std::ranges::all_of(slots, [&](const auto& one) { return one.sum_of_pids == expected; }); });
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
        Player(*board_, slot, static_cast<int>(pids_.size())).play(first_rank);
        std::exit(0);  // NOLINT(concurrency-mt-unsafe): the sanitizers look for leaks on the way out
    }

    static void end(pid_t pid) {
        if (pid > 0 && kill(pid, SIGKILL) == 0) waitpid(pid, nullptr, 0);
    }

    void await(const std::function<bool()>& condition) {
        for (const auto deadline = Clock::now() + 100s; !condition(); sleep_for(1ms)) {
            const pid_t ended = waitpid(-1, nullptr, WNOHANG);
            std::ranges::replace(pids_, ended, 0);
            REQUIRE_MESSAGE(ended == 0, "a process has ended by itself");
            REQUIRE_MESSAGE(Clock::now() < deadline, "the job is not back at full size");
        }
    }

    Folder folder_;
    Board* board_ = nullptr;
    std::vector<pid_t> pids_;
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
        const auto run_rounds = [&](unsigned rounds) {
            for (unsigned round = 0; round < rounds; ++round) {
                supervisor.kill_and_replace(1 + round % 2);
                supervisor.await_full_size();
            }
            return supervisor.usage_of(0);
        };
        const Usage before = run_rounds(4);
        const Usage after = run_rounds(faults::number_from("CHURN_ROUNDS", 10));
        // Two ranks may dial each other at once, and keep both connections.
        CHECK(after.descriptors <= before.descriptors + 4);
        CHECK(after.threads <= before.threads);
        CHECK(after.shared_mappings <= before.shared_mappings);
        CHECK(after.heap < before.heap + size_t{256} * 1024);
        supervisor.finish();
    });
}

TEST_SUITE_END();
