#include "lib/job/straggler_check.hpp"

#include <unistd.h>

#include <charconv>

#include "lib/base/per_process.hpp"
#include "lib/base/system.hpp"

namespace comm {
namespace {

constexpr Duration shortest_observation = 1500ms;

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
      ledger_(job.members.size(), shortest_long_wait(job), std::move(wake)),
      schedstat_(fmt::format("/proc/self/task/{}/schedstat", gettid())) {
    run_delay_before_job_ = core_wait();
}

// The file's second number is in nanoseconds. It stays as it was once the thread has ended.
Duration StragglerCheck::core_wait() {
    if (!job_.crowded_here) return {};
    const std::string line = first_line(schedstat_);
    int64_t delay = 0;
    std::from_chars(line.data() + (line.find(' ') + 1), line.data() + line.size(), delay);
    run_delay_ = std::max<Duration>(run_delay_, std::chrono::nanoseconds(delay));
    return run_delay_ - run_delay_before_job_;
}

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
        Noticed& before = latest_.try_emplace(member, now).first->second;
        if (now.time - before.time >= shortest_observation) judge(member, std::exchange(before, now), now);
    });
}

void StragglerCheck::judge(int member, const Noticed& before, const Noticed& now) const {
    const double span = to_seconds(now.time - before.time);
    const double more_in_calls =
        seconds_between(before.notice.in_calls, now.notice.in_calls) - to_seconds(now.excused - before.excused);
    const double share =
        std::min({seconds_between(before.notice.waited, now.notice.waited), more_in_calls, span}) / span;
    if (share < WaitLedger::large_share || per_process<StragglerWarning>().given.exchange(true)) return;
    log_(LogLevel::warn,
         "rank {} ({}, pid {}) is a straggler: it came late to {} calls in {:.1f} s, and so kept rank {} waiting for "
         "{:.0f}% of that time. comm-top shows the whole job",
         self_, job_[self_].host_name.data(), job_[self_].pid, now.notice.calls - before.notice.calls, span, member,
         100 * share);
}

}  // namespace comm
