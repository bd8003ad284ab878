#include "lib/collective/copy_trials.hpp"

#include <doctest/doctest.h>

namespace comm {
namespace {

using namespace std::chrono_literals;
using Times = std::array<Duration, 3>;

constexpr CopyTrials::Role only_writes{.writes = true, .reads = false, .reduces = false, .has_parts = false};
constexpr CopyTrials::Role only_reads{.writes = false, .reads = true, .reduces = false, .has_parts = false};

// How often each method is used, if each takes so long.
std::array<int, 3> uses(CopyTrials& trials, size_t bytes, CopyTrials::Role role, size_t methods, const Times& times,
                        std::optional<bool> first_rank_by_kernel = {}) {
    std::array<int, 3> counts{};
    for (int call = 0; call < 256; ++call) {
        const auto method = static_cast<size_t>(trials.begin(bytes, role, methods));
        ++counts.at(method);
        if (trials.timing()) trials.add(times.at(method));
        if (first_rank_by_kernel) trials.follow(*first_rank_by_kernel);
        trials.end();
    }
    return counts;
}

TEST_CASE("all but a few calls copy by the fastest method, even after that has changed") {
    CopyTrials trials;
    CHECK(uses(trials, mib, only_writes, 3, {3ms, 1ms, 2ms}) == std::array{9, 239, 8});
    CHECK(uses(trials, mib, only_writes, 3, {3ms, 2ms, 1500us}) == std::array{4, 248, 4});  // one bad trial is no proof
    CHECK(uses(trials, mib, only_writes, 3, {3ms, 2ms, 1500us}) == std::array{4, 4, 248});
    CHECK(uses(trials, 256 * mib, only_writes, 3, {1ms, 2ms, 3ms}) == std::array{252, 2, 2});
}

TEST_CASE("outside trials a rank uses the kernel just when the first rank does") {
    for (const bool by_kernel : {false, true}) {
        CopyTrials trials;
        const Times own{3ms, 2ms, by_kernel ? 4ms : 1ms};
        // Its own choice holds for the one call after each trial.
        const auto counts = uses(trials, mib, only_writes, 3, own, by_kernel);
        CHECK(counts == (by_kernel ? std::array{9, 10, 237} : std::array{9, 237, 10}));
    }
}

TEST_CASE("what the first rank does in a call without the choice, or in a later step, is not followed") {
    CopyTrials trials;
    const auto call = [&](size_t methods, std::initializer_list<bool> steps_by_kernel) {
        const CopyMethod method = trials.begin(mib, only_writes, methods);
        for (const bool by_kernel : steps_by_kernel) trials.follow(by_kernel);
        trials.end();
        return method;
    };
    for (int i = 0; i < 20; ++i) call(3, {true});
    call(2, {false});
    CHECK((call(3, {true, false}) == CopyMethod::kernel));
    CHECK((call(3, {false}) == CopyMethod::kernel));
    CHECK((call(3, {false}) != CopyMethod::kernel));
}

TEST_CASE("a call copies only by a method that it can use, whatever is best for others") {
    CopyTrials trials;
    CHECK(uses(trials, mib, only_writes, 3, {3ms, 2ms, 1ms})[2] > 200);
    CHECK(uses(trials, mib, only_reads, 3, {1ms, 2ms, 3ms})[2] == 8);
    CHECK(uses(trials, mib, only_writes, 2, {3ms, 2ms, 1ms})[2] == 0);
}

}  // namespace
}  // namespace comm
