#include "lib/collective/copy_trials.hpp"

#include <doctest/doctest.h>

namespace comm {
namespace {

using namespace std::chrono_literals;
using Times = std::array<Duration, 3>;

constexpr CopyTrials::Role only_writes{.writes = true, .reads = false, .reduces = false, .has_parts = false};
constexpr CopyTrials::Role only_reads{.writes = false, .reads = true, .reduces = false, .has_parts = false};

// How often each method is used, if each takes so long.
std::array<int, 3> uses(CopyTrials& trials, size_t bytes, CopyTrials::Role role, size_t methods, const Times& times) {
    std::array<int, 3> counts{};
    for (int call = 0; call < 256; ++call) {
        const auto method = static_cast<size_t>(trials.begin(bytes, role, methods));
        ++counts.at(method);
        if (trials.timing()) trials.add(times.at(method));
        trials.end();
    }
    return counts;
}

TEST_CASE("all but a few calls copy by the fastest method, even after that has changed") {
    CopyTrials trials;
    CHECK(uses(trials, mib, only_writes, 3, {3ms, 1ms, 2ms}) == std::array{5, 247, 4});
    CHECK(uses(trials, mib, only_writes, 3, {3ms, 2ms, 1ms}) == std::array{4, 5, 247});
    CHECK(uses(trials, 64 * mib, only_writes, 3, {1ms, 2ms, 3ms}) == std::array{254, 1, 1});
}

TEST_CASE("a call copies only by a method that it can use, whatever is best for others") {
    CopyTrials trials;
    CHECK(uses(trials, mib, only_writes, 3, {3ms, 2ms, 1ms})[2] > 200);
    CHECK(uses(trials, mib, only_reads, 3, {1ms, 2ms, 3ms})[2] == 4);
    CHECK(uses(trials, mib, only_writes, 2, {3ms, 2ms, 1ms})[2] == 0);
}

}  // namespace
}  // namespace comm
