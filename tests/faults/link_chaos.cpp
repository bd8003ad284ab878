#include "tests/faults/link_chaos.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <random>

#include "tests/conformance/trial.hpp"
#include "tests/faults/faults.hpp"

namespace faults {
namespace {

using conformance::Call;
using conformance::Kind;
using conformance::Memory;
using conformance::Trial;
using Seconds = std::chrono::duration<double>;

struct Strike {
    const LinkFault* fault;
    int victim;
    size_t choice;
    double moment;  // as a share of the time that the calls take undisturbed
};

// The same on every rank.
class LinkRound {
public:
    LinkRound(const LinkChaos& chaos, unsigned seed, int ranks) : random_(seed), ranks_(static_cast<size_t>(ranks)) {
        blocking = burst(chaos.largest);
        if (pick(3) == 0) background = burst(chaos.largest / 2);
        // By turns, so that few rounds have every kind. A second one is likely to land in the recovery from the first.
        strikes = {strike(chaos.faults[seed % chaos.faults.size()], 0)};
        if (pick(3) == 0) strikes.push_back(strike(chaos.faults[pick(chaos.faults.size())], strikes[0].moment));
    }

    [[nodiscard]] std::string description() const {
        std::string text = fmt::format("{} x {}", blocking.size(), describe(blocking[0]));
        if (!background.empty()) text += fmt::format(", beside {} x {}", background.size(), describe(background[0]));
        for (const Strike& one : strikes) {
            text += fmt::format("; {} on rank {} at {:.2f}", one.fault->name, one.victim, one.moment);
        }
        return text;
    }

    std::vector<Call> blocking;
    std::vector<Call> background;  // on another communicator
    std::vector<Strike> strikes;

private:
    size_t pick(size_t count) { return random_() % count; }

    // One large call, or several alike that are too short to aim at.
    std::vector<Call> burst(size_t largest) {
        const size_t scale = std::array<size_t, 5>{1, 1, 8, 64, 4096}[pick(5)];
        const size_t most = largest / scale / sizeof(uint32_t);
        const std::vector<Kind> kinds = conformance::all_kinds();
        Call call{.kind = kinds[pick(kinds.size())], .dtype = pick(2) == 0 ? COMM_UINT32 : COMM_FLOAT32};
        if (pick(4) == 0) call.kind = pick(2) == 0 ? Kind::allreduce : Kind::shift;
        call.count = 1 + (most - pick(most / 2)) / (conformance::has_blocks(call.kind) ? ranks_ : 1);
        call.in_place = pick(2) == 0;
        call.aligned = pick(4) != 0;
        call.memories = std::array<conformance::Memories, 3>{
            {{Memory::malloc}, {Memory::pool}, {Memory::malloc, Memory::pool, Memory::registered}}}[pick(3)];
        std::vector<Call> calls(call.kind == Kind::barrier ? 12 : std::min<size_t>(1 + scale / 4, 12), call);
        for (Call& each : calls) {
            each.root = static_cast<int>(call.kind == Kind::shift ? 1 + pick(ranks_ - 1) : pick(ranks_));
            each.seed = random_();
        }
        return calls;
    }

    Strike strike(const LinkFault& fault, double after) {
        return {&fault, fault.victims[pick(fault.victims.size())], random_(),
                after + static_cast<double>(pick(80)) / 100};
    }

    std::mt19937 random_;
    size_t ranks_;
};

// A round's calls with their buffers, on one rank.
class Traffic {
public:
    // Each `variant` has other data, so that what the one before left in a frame cannot pass for a result.
    Traffic(const LinkRound& round, uint64_t variant, comm_t first, comm_t second)
        : blocking_(trials(round.blocking, variant, first)), background_(trials(round.background, variant, second)) {}

    void run() const {
        comm_request_t request = nullptr;
        if (!background_.empty()) {
            REQUIRE_OK(comm_group_start());
            for (const Trial& trial : background_) REQUIRE_OK(trial.submit());
            REQUIRE_OK(comm_group_end(&request));
        }
        for (const Trial& trial : blocking_) REQUIRE_OK(trial.submit());
        if (request == nullptr) return;
        REQUIRE_OK(comm_wait(request));
        comm_request_free(request);
    }

    void verify() const {
        std::ranges::for_each(blocking_, &Trial::verify);
        std::ranges::for_each(background_, &Trial::verify);
    }

private:
    static std::vector<Trial> trials(std::vector<Call> calls, uint64_t variant, comm_t comm) {
        std::vector<Trial> made;
        for (Call& call : calls) {
            call.seed += variant;
            made.emplace_back(call, comm);
        }
        return made;
    }

    std::vector<Trial> blocking_;
    std::vector<Trial> background_;
};

// Makes the round's calls undisturbed, which shows how long they take, and that the round before did no harm.
Seconds rehearse(const LinkRound& round, harness::Rank& self, comm_t second) {
    const Traffic traffic(round, 0, self.comm, second);
    self.barrier();
    const auto start = std::chrono::steady_clock::now();
    traffic.run();
    const Seconds longest = std::ranges::max(self.allgather(Seconds(std::chrono::steady_clock::now() - start)));
    traffic.verify();
    return longest;
}

// Says whether anything was broken while a rank was in a call.
bool disturb(const LinkRound& round, harness::Rank& self, comm_t second, Seconds duration) {
    using Clock = std::chrono::steady_clock;
    const Traffic traffic(round, 1, self.comm, second);
    std::vector<Strike> mine = round.strikes;
    std::erase_if(mine, [&](const Strike& strike) { return strike.victim != self.rank; });
    Clock::time_point first_hit = Clock::time_point::max();
    self.barrier();
    std::jthread saboteur([&, start = Clock::now()] {
        for (const Strike& strike : mine) {
            std::this_thread::sleep_until(start + duration * strike.moment);
            const Clock::time_point now = Clock::now();
            if (strike.fault->strike(self.rank, strike.choice)) first_hit = std::min(first_hit, now);
        }
    });
    traffic.run();
    const Clock::time_point ended = Clock::now();
    traffic.verify();
    saboteur.join();

    const bool in_mid_call = std::ranges::min(self.allgather(first_hit)) < std::ranges::max(self.allgather(ended));
    for (const Strike& strike : mine) {
        if (strike.fault->mend) strike.fault->mend(self.rank);
    }
    return in_mid_call;
}

}  // namespace

void run_link_chaos(harness::Job job, const LinkChaos& chaos) {
    const unsigned first = number_from("LINK_CHAOS_SEED", 0);
    const unsigned rounds = number_from("LINK_CHAOS_ROUNDS", chaos.rounds);
    job.watchdog += rounds * 15s;
    harness::run(job, [&](harness::Rank& self) {
        Comm second;
        second.copy(self.comm, nullptr);
        unsigned hits = 0;
        for (unsigned played = 0; played < rounds;) {
            const unsigned seed = first + played++;
            const LinkRound round(chaos, seed, self.size);
            INFO(round.description(), "; to repeat this round: LINK_CHAOS_ROUNDS=1 LINK_CHAOS_SEED=", seed);
            self.note(fmt::format("seed {}: {}", seed, round.description()));
            hits += disturb(round, self, second, rehearse(round, self, second)) ? 1U : 0U;
            if (chaos.check_mended && (played % 5 == 0 || played == rounds)) chaos.check_mended(self);
        }
        REQUIRE_OK(second.destroy());
        if (self.rank != 0) return;
        fmt::print("{} rounds, in {} of which a link broke in mid-call\n", rounds, hits);
        CHECK(hits >= rounds / 6);
    });
}

}  // namespace faults
