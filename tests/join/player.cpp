#include "tests/join/player.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <utility>

namespace growing {
namespace {

[[noreturn]] void give_up(const std::string& why) {
    fmt::print("pid {}: {}\n", getpid(), why);
    std::fflush(stdout);
    _exit(1);
}

bool lacked_memory() { return std::strstr(comm_last_error(), "out of memory") != nullptr; }

void require(comm_status_t status, const char* call) {
    if (status == COMM_OK) return;
    if (lacked_memory()) _exit(exit_for_memory);
    give_up(fmt::format("{}: {}", call, comm_last_error()));
}

class Player {
public:
    Player(Board& board, size_t slot, int full_size) : board_(board), slot_(board.slots.at(slot)), full_(full_size) {}

    void enter(std::optional<int> first_rank) {
        if (!first_rank) return require(under_strike([this] { return comm_join(&comm_.handle, nullptr); }), "join");
        if (first_rank == 0) {
            require(comm_get_unique_id(&board_.id), "id");
            board_.has_id = true;
        }
        while (!board_.has_id) sleep_for(1ms);
        require(comm_init_rank(&comm_.handle, full_, &board_.id, *first_rank, nullptr), "init");
    }

    void run() {
        for (size_t step = 0; !stopped_;) {
            const bool small = comm_get_size(comm_) < full_;
            comm_status_t status = sum(step++);
            if (status == COMM_OK && small) status = regrow();
            const bool expected = status == COMM_ERR_PEER_LOST || status == COMM_ERR_ABORTED || lacked_memory();
            if (!expected) require(status, "a call");
            if (status != COMM_OK) require(shrink(comm_), "shrink");
            if (status != COMM_OK || small) step = 0;
        }
        require(comm_.destroy(), "destroy");
    }

private:
    template <class Call>
    comm_status_t under_strike(Call call) {
        if (!slot_.armed.exchange(false)) return call();
        const Strike strike = slot_.strike;
        harness::fail_allocation(strike.allocation, strike.failing,
                                 strike.failing == harness::Failing::never ? faults::die : nullptr);
        const comm_status_t status = call();
        if (!harness::stop_failing_allocations()) ++board_.missed_strikes;
        return status;
    }

    // Now and then it only looks for newcomers, as a program does that trains on meanwhile.
    comm_status_t regrow() {
        const int newcomers = dice_ % 4 == 0 && board_.looks_first ? 0 : full_ - comm_get_size(comm_);
        comm_t grown = nullptr;
        const comm_status_t status = under_strike([&] { return comm_grow(comm_, newcomers, &grown, nullptr); });
        if (status == COMM_OK) {
            comm_destroy(std::exchange(comm_.handle, grown));
        } else {
            ++board_.failed_grows;
        }
        return status;
    }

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

}  // namespace

Usage Usage::now() {
    const auto entries = [](const char* path) { return std::distance(std::filesystem::directory_iterator(path), {}); };
    const std::string maps = comm::contents_of("/proc/self/maps");
    ptrdiff_t shared = 0;
    for (size_t at = maps.find("-s "); at != std::string::npos; at = maps.find("-s ", at + 1)) ++shared;
    return {entries("/proc/self/fd"), entries("/proc/self/task"), shared, mallinfo2().uordblks};
}

void play(Board& board, size_t slot, int full_size, std::optional<int> first_rank) {
    const Usage before = Usage::now();
    {
        Player player(board, slot, full_size);
        player.enter(first_rank);
        player.run();
    }
    const auto left_over = [&] {
        const Usage after = Usage::now();
        return after.threads > before.threads || after.descriptors > before.descriptors ||
               after.shared_mappings > before.shared_mappings;
    };
    for (int pause = 0; pause < 1000 && left_over(); ++pause) sleep_for(10ms);  // a joined thread lingers in /proc
    if (left_over()) give_up("a thread, descriptor or shared mapping has outlived the last communicator");
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): the sanitizers look for leaks on the way out
}

}  // namespace growing
