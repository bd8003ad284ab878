#include "lib/job/straggler_check.hpp"

#include "lib/base/per_process.hpp"
#include "lib/base/system.hpp"

namespace comm {
namespace {

constexpr Duration shortest_observation = 1500ms;
constexpr size_t most_witnesses = 8;

// A process may be late in several jobs, for the one cause.
struct StragglerWarning {
    std::atomic<bool> given{false};
};

// Ranks that share cores wait for each other's time slices.
Duration shortest_long_wait(const PeerTable& job) { return job.crowding > 1 ? 20ms : 2ms; }

uint64_t nanoseconds_of(Duration duration) { return static_cast<uint64_t>(std::chrono::nanoseconds(duration).count()); }

double seconds_between(uint64_t earlier, uint64_t later) {
    return (static_cast<double>(later) - static_cast<double>(earlier)) / std::nano::den;
}

}  // namespace

StragglerCheck::StragglerCheck(const PeerTable& job, int self, ControlMesh& mesh, const Log& log,
                               std::function<void()> wake)
    : job_(job),
      self_(self),
      mesh_(mesh),
      log_(log),
      core_wait_(job.crowded_here ? std::make_unique<CoreWait>() : nullptr),
      ledger_(job.members.size(), shortest_long_wait(job), std::move(wake), [this] { return core_wait(); }) {}

void StragglerCheck::send_notices() {
    if_memory_allows([this] {
        for (const auto& [member, time, calls] : ledger_.take_long_waits()) {
            if (member == self_) continue;
            mesh_.send(member, {0, 0, WaitNotice{nanoseconds_of(time), calls, nanoseconds_of(ledger_.in_calls())}});
        }
    });
}

void StragglerCheck::on_notice(int member, const WaitNotice& notice) {
    if_memory_allows([&] {
        const Noticed now{notice, Stopwatch::now(), ledger_.in_calls() + core_wait()};
        notice.calls > 0 ? on_waiter(member, now) : on_witness(member, now);
        if (suspicion_) warn_if_confirmed();
    });
}

double StragglerCheck::excess_share(const Noticed& before, const Noticed& now) {
    const double in_calls = seconds_between(before.notice.in_calls, now.notice.in_calls);
    return (in_calls - to_seconds(now.excused - before.excused)) / to_seconds(now.time - before.time);
}

std::optional<StragglerCheck::Suspicion> StragglerCheck::judge(int waiter, const Noticed& before, const Noticed& now) {
    if (now.notice.calls <= before.notice.calls) return {};  // its ledger has made room for others, and begun anew
    const double span = to_seconds(now.time - before.time);
    const double waited = seconds_between(before.notice.waited, now.notice.waited) / span;
    const double share = std::min({waited, excess_share(before, now), 1.0});
    if (share < WaitLedger::large_share) return {};
    return Suspicion{waiter, now.notice.calls - before.notice.calls, span, share};
}

// They share a communicator with both, since the rest of the job may go its own way. None is dialled for this.
std::vector<int> StragglerCheck::witnesses_beside(int waiter) const {
    std::vector<int> all = ledger_.smallest_communicator_with(waiter);
    std::erase_if(all, [&](int member) { return member == self_ || member == waiter || !mesh_.is_connected(member); });
    const size_t count = std::min(all.size(), most_witnesses);
    std::vector<int> chosen(count);
    for (size_t i = 0; i < count; ++i) chosen[i] = all[i * all.size() / count];
    return chosen;
}

void StragglerCheck::send_time_in_calls(int member) {
    mesh_.send(member, {0, 0, WaitNotice{0, 0, nanoseconds_of(ledger_.in_calls())}});
}

// The witnesses are asked at every notice, so that their answers span the same time as the waiter's.
void StragglerCheck::on_waiter(int waiter, const Noticed& now) {
    if (per_process<StragglerWarning>().given) return;
    const auto [latest, is_first] = latest_.try_emplace(waiter, now);
    if (!is_first && now.time - latest->second.time < shortest_observation) return;
    std::vector<int> witnesses = witnesses_beside(waiter);
    for (const int member : witnesses) {
        Witness& witness = witnesses_[member];
        if (!witness.asked) send_time_in_calls(member);
        witness.asked = true;
    }
    if (std::optional<Suspicion> suspicion = judge(waiter, std::exchange(latest->second, now), now)) {
        suspicion->witnesses = std::move(witnesses);
        suspicion_ = std::move(suspicion);
    }
}

void StragglerCheck::on_witness(int member, const Noticed& now) {
    Witness& witness = witnesses_[member];
    if (!std::exchange(witness.asked, false)) return send_time_in_calls(member);
    if (witness.before && now.time - witness.before->time < shortest_observation) return;
    witness.held_up = witness.before && excess_share(*witness.before, now) >= WaitLedger::large_share;
    witness.before = now;
}

// More than a third must have been held up, counting the waiter. Others may be late as well, as on a slow host.
void StragglerCheck::warn_if_confirmed() {
    const Suspicion& suspicion = *suspicion_;
    size_t held_up = 1;
    bool all_answered = true;
    for (const int member : suspicion.witnesses) {
        const Witness& witness = witnesses_.at(member);
        if (!witness.asked && witness.held_up) ++held_up;
        all_answered &= !witness.asked;
    }
    const bool confirmed = 3 * held_up > suspicion.witnesses.size() + 1;
    if (confirmed && !per_process<StragglerWarning>().given.exchange(true)) {
        log_(LogLevel::warn,
             "rank {} ({}, pid {}) is a straggler: it came late to {} calls in {:.1f} s, and so kept rank {} waiting "
             "for {:.0f}% of that time. comm-top shows the whole job",
             self_, job_[self_].host_name.data(), job_[self_].pid, suspicion.calls, suspicion.seconds, suspicion.waiter,
             100 * suspicion.share);
    }
    if (confirmed || all_answered) suspicion_.reset();
}

}  // namespace comm
