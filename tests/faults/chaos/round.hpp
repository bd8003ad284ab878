// What a seed makes of a round of chaos, and what the round's ranks report.
#pragma once

#include <sys/mman.h>

#include <array>
#include <optional>
#include <random>
#include <string_view>

#include "tests/faults/faults.hpp"

namespace faults {

constexpr int most_ranks = 6;

// A freeze and a cut come with a short timeout, so the others may go on without the victim. A suspension does no harm:
// that of a rank is shorter than the timeout, and that of the job longer.
enum class Fault : uint8_t { kill, freeze, cut, suspend_rank, suspend_job, one_allocation, all_allocations };
constexpr std::array<std::string_view, 7> fault_names{
    "kill", "freeze", "cut", "suspend_rank", "suspend_job", "one_allocation", "all_allocations"};

// The function of the library that a rank is in.
enum class Phase : uint8_t { init, call, split, shrink, destroy, outside };
constexpr std::array<std::string_view, 6> phase_names{"init", "call", "split", "shrink", "destroy", "outside"};

constexpr std::string_view name_of(Fault fault) { return fault_names.at(static_cast<size_t>(fault)); }
constexpr std::string_view name_of(Phase phase) { return phase_names.at(static_cast<size_t>(phase)); }

class Round {
    std::mt19937 random_;
    int pick(int count) { return static_cast<int>(random_() % static_cast<unsigned>(count)); }

public:
    static constexpr std::chrono::seconds short_timeout{1};
    static constexpr int calls_in_a_row = 3;

    // Seeds take each pair of a fault and an aim in turn.
    Round(unsigned round_seed, std::span<const Fault> faults);

    [[nodiscard]] bool has_short_timeout() const {
        return fault == Fault::freeze || fault == Fault::cut || fault == Fault::suspend_job;
    }
    [[nodiscard]] bool fails_allocations() const {
        return fault == Fault::one_allocation || fault == Fault::all_allocations;
    }
    [[nodiscard]] bool aims_at_last_destroy() const { return aim == Phase::destroy && passed_over > 0; }
    [[nodiscard]] std::string description() const;

    unsigned seed;
    Fault fault;
    Phase aim;
    int size = 3 + pick(most_ranks - 2);
    int victim = pick(size);
    int hosts = pick(2) == 0 ? 1 : 1 + pick(size);  // as COMM_HOST_ID has it
    int colors = 1 + pick(2);
    bool broadcasts_last = pick(2) == 0;  // on a communicator, whose destroy then waits for the other ranks
    int casualty = -1;                    // a further rank, which dies instead of shrinking
    int miscounter = -1;                  // a rank that gives another count in the last call before the shrink

    // The countdown starts as the victim enters the aimed phase, after it has passed over this many.
    int passed_over = 0;
    // It is of allocations or of pages written on the segment, which reach the same places on a machine of any speed,
    // or else of time.
    std::optional<uint64_t> allocations;
    std::optional<int> pages;
    microseconds delay{};
    microseconds duration{};  // of a stop
};

// Sets of ranks are masks of their numbers in the job.
struct Report {
    static constexpr size_t most_shrinks = 4;

    std::atomic<bool> began;    // its init has succeeded
    std::atomic<bool> through;  // with its calls before the first shrink, failed or not
    std::atomic<bool> stopped;  // it is dead, or makes no more calls but destroy
    std::atomic<bool> failed;   // in any call, but for a planned mismatch
    std::atomic<bool> named_victim;
    std::atomic<bool> waited_long;  // in any call: for half the short timeout, beside the job's suspension
    std::array<std::atomic<int>, most_shrinks> survivors;
    std::array<char, 400> last_error;
    std::atomic<int> ended_with;  // the ranks of a last barrier that succeeded
};

struct Board {
    std::array<Report, most_ranks> reports;
    std::atomic<bool> struck;
    std::atomic<Phase> landed;
    std::atomic<bool> in_mid_write;
    std::atomic<bool> victim_gone;
    std::atomic<bool> strike_over;
    std::atomic<microseconds> job_suspended;

    [[nodiscard]] Report& of(int rank) { return reports.at(static_cast<size_t>(rank)); }
};

// Zeroed memory that a process shares with those that it forks.
template <class T>
class Shared {
public:
    Shared() {
        void* const pages = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        REQUIRE(pages != MAP_FAILED);
        value_ = new (pages) T{};
    }
    Shared(const Shared&) = delete;
    Shared& operator=(const Shared&) = delete;
    ~Shared() { munmap(value_, sizeof(T)); }

    T& operator*() const { return *value_; }
    T* operator->() const { return value_; }

private:
    T* value_;
};

template <class Condition>
void await(const Condition& condition) {
    for (microseconds pause = 100us; !condition(); pause = std::min<microseconds>(pause + pause / 4, 20ms))
        sleep_for(pause);
}

}  // namespace faults
