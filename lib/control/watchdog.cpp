#include "lib/control/watchdog.hpp"

namespace comm {

// Short timeouts leave room for a question, a silence and its relay.
Duration Watchdog::period() const { return std::clamp<Duration>(timeout_.load() / 4, 1us, 1s); }

bool Watchdog::follow(Time since, Time polled) {
    now_ = polled;
    if (since != since_) {
        rest();
        since_ = since;
        due_ = next_query_ = since + period();
    }
    return now_ >= due_;
}

void Watchdog::rest() {
    if (querying()) {
        control_.deadlock_detector().withdraw();
        control_.hang_detector(&HangDetector::end_stall);
    }
    since_.reset();
    deadline_.reset();
}

void Watchdog::check(std::span<const Stall> stalls) {
    const Stall& oldest = *std::ranges::min_element(stalls, {}, &Stall::since);
    // A wait that has only now become the oldest gets time for the answers.
    const Time deadline = deadline_.value_or(std::max(oldest.since + timeout_.load(), now_ + period()));
    deadline_ = deadline;
    due_ = std::min(now_ + period() / 4, deadline);
    // In less than a period, so that a peer which the first question finds gone is reported within two.
    if (now_ >= std::min(next_query_, deadline)) {
        next_query_ = now_ + period() * 3 / 4;
        query(stalls, oldest);
    }
    if (now_ < deadline) return warn(stalls);
    control_.fail(Error(COMM_ERR_TIMEOUT, "{} timed out after {:g} s: {}", oldest.activity, to_seconds(timeout_),
                        control_.hang_detector(&HangDetector::explain_stall, oldest.peers, oldest.in_collective)));
}

// The ranks behind this one must be led on through its collective, even if it posted a receive long before.
void Watchdog::query(std::span<const Stall> stalls, const Stall& oldest) {
    std::vector<int> awaited;
    std::string activity;
    for (const Stall& stall : stalls) {
        if (now_ - stall.since >= period()) {
            control_.query_peers(stall.peers, stall.activity, now_, period() / 2);
        } else if (&stall != &oldest) {
            continue;
        }
        awaited.insert(awaited.end(), stall.peers.begin(), stall.peers.end());
        if (activity.empty()) activity = stall.activity;
    }
    control_.hang_detector(&HangDetector::begin_stall, std::move(awaited), std::move(activity), period() / 2);
}

// One line stands for all the waits that reach their minute together.
void Watchdog::warn(std::span<const Stall> stalls) {
    const Duration warn_after = control_.info().job->settings().warn_after;
    const auto stall = std::ranges::find_if(
        stalls, [&](const Stall& one) { return one.since > warned_ && now_ - one.since >= warn_after; });
    if (stall == stalls.end()) return;
    warned_ = now_ - warn_after;
    control_.info().log(LogLevel::warn, "{} has waited for {}: {}", stall->activity,
                        warn_after == 1min ? "a minute" : fmt::format("{:g} s", to_seconds(warn_after)),
                        control_.hang_detector(&HangDetector::explain_stall, stall->peers, stall->in_collective));
}

}  // namespace comm
