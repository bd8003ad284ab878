// The shrink agreement under seeded faults. AGREEMENT_SEEDS sets how many runs each seeded test makes, and
// AGREEMENT_SEED the seed of its first.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "tests/control/simulation.hpp"

namespace comm::simulation {
namespace {

using namespace std::chrono_literals;
using Kind = Event::Kind;
using Results = std::vector<Result>;
using Ranks = std::vector<uint32_t>;

// What must hold

std::string describe(const Survivors& survivors) {
    return fmt::format("ranks {} after call {}", fmt::join(survivors.ranks, ","), survivors.completed);
}

void require_valid(const Survivors& decision, const Results& results) {
    INFO("the decision is ", describe(decision));
    uint64_t least = UINT64_MAX;
    for (const uint32_t rank : decision.ranks) {
        REQUIRE(results.at(rank).joined.has_value());
        least = std::min(least, results.at(rank).completed);
    }
    REQUIRE(decision.completed == least);
}

// Whatever the faults: a decision is valid and final, only its members go on, and every shrink ends in time.
Results run_checked(const Scenario& scenario) {
    const Duration limit = 2 * scenario.timeout + 4 * std::clamp<Duration>(scenario.timeout, 1s, 10s) + 50ms;
    Results results = run(scenario);
    for (uint32_t rank = 0; rank < results.size(); ++rank) {
        INFO("rank ", rank);
        const Result& result = results[rank];
        REQUIRE(result.decisions.size() <= 1);
        for (const Survivors& decision : result.decisions) require_valid(decision, results);
        const bool member = !result.decisions.empty() && std::ranges::count(result.decisions[0].ranks, rank) == 1;
        REQUIRE(result.goes_on == member);
        if (!result.joined || (!result.alive() && !result.ended)) continue;
        REQUIRE(to_seconds(result.ended.value_or(forever) - *result.joined) <= to_seconds(limit));
    }
    return results;
}

// Ranks that have died since count too: they may have acted on their decision.
void require_agreement(const Results& results) {
    std::string first;
    for (const Result& result : results) {
        for (const Survivors& decision : result.decisions) {
            if (first.empty()) first = describe(decision);
            REQUIRE(describe(decision) == first);
        }
    }
}

Ranks going_on(const Results& results) {
    Ranks ranks;
    for (uint32_t rank = 0; rank < results.size(); ++rank) {
        if (results[rank].goes_on) ranks.push_back(rank);
    }
    return ranks;
}

// Random scenarios

uint64_t number_from(const char* variable, uint64_t otherwise) {
    const char* const text = std::getenv(variable);
    return text == nullptr ? otherwise : std::stoull(text);
}

// Each scenario starts with a size, a timeout and a delay that is well within the timeout.
void for_each_seed(const std::function<void(Scenario&, Random&)>& test) {
    const uint64_t first = number_from("AGREEMENT_SEED", 0);
    const uint64_t count = number_from("AGREEMENT_SEEDS", 2000);
    for (uint64_t seed = first; seed < first + count; ++seed) {
        INFO("to repeat this run: AGREEMENT_SEEDS=1 AGREEMENT_SEED=", seed);
        Random random(~seed);
        Scenario scenario{.seed = seed, .size = random.percent(2) ? 10 + random.below(31) : 2 + random.below(8)};
        scenario.timeout = 1s + random.up_to(1s);
        scenario.network.longest_delay = random.up_to(random.percent(50) ? 5ms : 120ms);
        test(scenario, random);
    }
}

void join_within(Duration limit, int rank, Scenario& scenario, Random& random) {
    scenario.events.push_back({Kind::join, rank, random.up_to(random.percent(70) ? limit / 50 : limit)});
}

Event& add_at_any_moment(Kind kind, int rank, Scenario& scenario, Random& random) {
    Event event{kind, rank, random.up_to(random.percent(50) ? scenario.timeout / 10 : 3 * scenario.timeout)};
    if (random.percent(60))
        event.at_proposal_vote =
            1 + random.below(random.percent(50) ? 3 : 5) * scenario.size + random.below(scenario.size);
    return scenario.events.emplace_back(event);
}

// A rank that is punctual, late or absent, and that may abort, freeze or destroy the communicator.
void add_unreliable_rank(int rank, int fault_percent, Scenario& scenario, Random& random) {
    const bool late = random.percent(fault_percent);
    if (!late) join_within(scenario.timeout / 2, rank, scenario, random);
    if (late && random.percent(50)) scenario.events.push_back({Kind::join, rank, random.up_to(3 * scenario.timeout)});
    for (const Kind kind : {Kind::abort, Kind::freeze, Kind::destroy}) {
        if (random.percent(fault_percent)) add_at_any_moment(kind, rank, scenario, random);
    }
}

void add_network_faults(Scenario& scenario, Random& random) {
    const auto sometimes = [&](int most) { return random.percent(40) ? random.below(most) : 0; };
    Network& network = scenario.network;
    if (random.percent(30)) network.longest_delay = random.up_to(2 * scenario.timeout);
    network.reset_percent = sometimes(40);
    network.silent_loss_percent = sometimes(20);
    network.duplicate_percent = sometimes(30);
    network.reorders = random.percent(40);
    for (int left = random.below(4); left > 0; --left) {
        Event& partition = add_at_any_moment(Kind::partition, 0, scenario, random);
        for (int rank = 0; rank < scenario.size; ++rank) partition.side |= uint64_t{random.percent(50)} << rank;
        if (random.percent(30)) partition.bridges = uint64_t{1} << random.below(scenario.size);
        partition.length = random.percent(20) ? 1h : random.up_to(3 * scenario.timeout);
    }
}

TEST_CASE("on a sound network all live ranks go on together, however many exit and whenever") {
    for_each_seed([](Scenario& scenario, Random& random) {
        const int exit_percent = random.below(90);
        for (int rank = 0; rank < scenario.size; ++rank) {
            if (random.percent(10)) {
                scenario.events.push_back({Kind::destroy, rank, random.up_to(scenario.timeout / 2)});
            } else {
                join_within(scenario.timeout / 2, rank, scenario, random);
                if (random.percent(30)) scenario.events.push_back({Kind::destroy, rank, scenario.timeout / 2});
            }
            if (random.percent(exit_percent)) add_at_any_moment(Kind::exit, rank, scenario, random);
        }
        add_at_any_moment(Kind::reset, random.below(scenario.size), scenario, random);
        const Results results = run_checked(scenario);
        require_agreement(results);
        for (const Result& result : results) REQUIRE((result.goes_on || !result.alive() || !result.joined));
    });
}

TEST_CASE("on a sound network a punctual majority goes on together, whatever the other ranks do") {
    for_each_seed([](Scenario& scenario, Random& random) {
        std::vector<bool> punctual(static_cast<size_t>(scenario.size), true);
        for (int left = std::min((scenario.size - 1) / 2, 4); left > 0; --left) {
            punctual[static_cast<size_t>(random.below(scenario.size))] = false;
        }
        Ranks majority;
        for (int rank = 0; rank < scenario.size; ++rank) {
            if (punctual[static_cast<size_t>(rank)]) {
                majority.push_back(static_cast<uint32_t>(rank));
                join_within(scenario.timeout / 2, rank, scenario, random);
            } else {
                add_unreliable_rank(rank, 40, scenario, random);
                if (random.percent(20)) add_at_any_moment(Kind::exit, rank, scenario, random);
            }
        }
        const Results results = run_checked(scenario);
        require_agreement(results);
        REQUIRE(std::ranges::includes(going_on(results), majority));
    });
}

TEST_CASE("on any network no two ranks decide differently, while ranks that have joined die only silently") {
    for_each_seed([](Scenario& scenario, Random& random) {
        add_network_faults(scenario, random);
        const int fault_percent = random.below(20);
        for (int rank = 0; rank < scenario.size; ++rank) {
            if (random.percent(fault_percent)) {
                add_at_any_moment(Kind::exit, rank, scenario, random);
            } else {
                add_unreliable_rank(rank, fault_percent, scenario, random);
            }
        }
        require_agreement(run_checked(scenario));
    });
}

// Agreement is not promised here: a quorum leaves aside the ranks that have exited, and what they knew goes with them.
TEST_CASE("on any network and with exits at any moment, every rank ends in time with a valid decision or none") {
    for_each_seed([](Scenario& scenario, Random& random) {
        add_network_faults(scenario, random);
        const int fault_percent = random.below(20);
        for (int rank = 0; rank < scenario.size; ++rank) {
            add_unreliable_rank(rank, fault_percent, scenario, random);
            if (random.percent(30)) add_at_any_moment(Kind::exit, rank, scenario, random);
        }
        run_checked(scenario);
    });
}

// Scripted scenarios

// Every rank joins at the start, just after the faults that are due then.
Results run_all_joining(int size, std::vector<Event> faults) {
    Scenario scenario{.size = size, .events = std::move(faults)};
    for (int rank = 0; rank < size; ++rank) scenario.events.push_back({Kind::join, rank});
    return run_checked(scenario);
}

Event cut_off(uint64_t side) { return {.kind = Kind::partition, .side = side, .length = 1h}; }

TEST_CASE("of the ranks not known to have exited, a majority goes on, or half with the lowest rank") {
    CHECK(going_on(run_all_joining(4, {{Kind::exit, 0}, {Kind::exit, 1}, {Kind::exit, 2}})) == Ranks{3});
    CHECK(going_on(run_all_joining(4, {cut_off(0b0001)})) == Ranks{1, 2, 3});
    CHECK(going_on(run_all_joining(4, {cut_off(0b0110)})) == Ranks{0, 3});
    CHECK(going_on(run_all_joining(4, {{Kind::freeze, 0}, {Kind::freeze, 1}})).empty());
}

// Ranks 0 and 1 are a quorum. Had they decided at once and exited, rank 2 could have decided otherwise.
TEST_CASE("nobody decides before a slow rank has accepted the proposal") {
    const Event slow{.kind = Kind::partition, .at_proposal_vote = 1, .side = 0b100, .length = 300ms};
    const Results results = run_all_joining(3, {slow});
    CHECK(going_on(results) == Ranks{0, 1, 2});
    for (const Result& result : results) CHECK(to_seconds(result.ended.value_or(0s)) >= 0.3);
}

// Rank 0 is cut off at each moment of its ballot in turn. Rank 1 reaches rank 2 only once it leads the next ballot.
TEST_CASE("a new leader keeps a proposal that only another rank has accepted") {
    for (int vote = 1; vote <= 10; ++vote) {
        CAPTURE(vote);
        Scenario scenario{.size = 3, .events = {{Kind::join, 0}, {Kind::join, 1, 500ms}, {Kind::join, 2}}};
        scenario.events.push_back({.kind = Kind::partition, .side = 0b001, .bridges = 0b100, .length = 1h});
        scenario.events.push_back({.kind = Kind::partition, .at_proposal_vote = vote, .side = 0b001, .length = 1h});
        scenario.events.push_back({.kind = Kind::partition, .side = 0b010, .length = 1600ms});
        require_agreement(run_checked(scenario));
    }
}

// While rank 0 is slow to answer, rank 1 polls rank 2 as well, which has not joined yet. Rank 1 leads much later.
TEST_CASE("a rank is not left out for an answer that it gave before it joined") {
    const Event slow{.kind = Kind::partition, .side = 0b001, .length = 300ms};
    const Scenario scenario{.size = 3, .events = {slow, {Kind::join, 1}, {Kind::join, 2, 500ms}}};
    CHECK(going_on(run_checked(scenario)) == Ranks{1, 2});
}

// The limit that docs/failures.md gives. Ranks 3 and 4 cannot learn that the two that exited had decided with rank 0.
TEST_CASE("a side that was cut off goes on too, if it sees enough of the other side exit while it still tries") {
    const Event partition{.kind = Kind::partition, .side = 0b00001, .bridges = 0b00110, .length = 1h};
    Scenario scenario{.size = 5, .events = {partition, {Kind::exit, 1, 2s}, {Kind::exit, 2, 2s}}};
    for (int rank = 0; rank < 5; ++rank) scenario.events.push_back({Kind::join, rank, rank < 3 ? 0s : 3s});
    const Results results = run_checked(scenario);
    CHECK(results[0].decisions.at(0).ranks == Ranks{0, 1, 2});
    CHECK(results[3].decisions.at(0).ranks == Ranks{3, 4});
}

}  // namespace
}  // namespace comm::simulation
