#include "lib/trace/wait_ledger.hpp"

#include <tuple>

#include "lib/base/per_process.hpp"
#include "lib/call/blocked_time.hpp"

namespace comm {
namespace {

constexpr size_t most_peers_in_ledger = 64;
// Long waits are judged over a window, which doubles for as long as they go on.
constexpr Duration first_window = 1s;
constexpr Duration longest_window = 64s;

// Of a total that is known only at two times, and is taken to have grown evenly.
Duration interpolate(Duration first, Duration last, Duration elapsed, Duration span) {
    return first + from_seconds(to_seconds(last - first) * to_seconds(elapsed) / to_seconds(span));
}

}  // namespace

struct WaitLedger::Process {
    std::mutex mutex;  // of all its ledgers and their meters
    BlockedTime& blocked = per_process<BlockedTime>();
    Account in_calls;
    Moment latest;
    std::vector<WaitLedger*> ledgers;
    Instant next_end = Instant::max();  // of a period
};

Duration WaitLedger::Account::at(const Moment& now) const {
    if (always_ > 0) return total_ + (now.time - changed_.time);
    return while_blocked_ > 0 ? total_ + (now.blocked - changed_.blocked) : total_;
}

void WaitLedger::Account::change(Charging from, Charging to, const Moment& now) {
    total_ = at(now);
    changed_ = now;
    always_ += int{to == Charging::always} - int{from == Charging::always};
    while_blocked_ += int{to == Charging::while_blocked} - int{from == Charging::while_blocked};
}

void WaitLedger::Period::add(const Waited& waited) {
    if (auto* const same = std::ranges::find(longest, waited.member, &Waited::member); same != longest.end()) {
        same->time += waited.time;
    } else if (Waited& least = *std::ranges::min_element(longest, {}, &Waited::time); waited.time > least.time) {
        least = waited;
    }
}

WaitLedger::WaitLedger(size_t members, Duration shortest_long_wait, std::function<void()> on_long_waits,
                       std::function<Duration()> core_wait, Duration first_period)
    : process_(per_process<Process>()),
      shortest_long_wait_(shortest_long_wait),
      on_long_waits_(std::move(on_long_waits)),
      core_wait_(std::move(core_wait)),
      peers_(std::min(members, most_peers_in_ledger)),
      period_(first_period) {
    const auto held = lock();
    const Moment now = advance();
    start_ = now.time;
    in_calls_before_job_ = in_calls_before_period_ = process_.in_calls.at(now);
    process_.ledgers.push_back(this);
    process_.next_end = std::min(process_.next_end, end_of_period());
}

WaitLedger::~WaitLedger() {
    const auto held = lock();
    std::erase(process_.ledgers, this);
}

std::unique_lock<std::mutex> WaitLedger::lock() const { return std::unique_lock(process_.mutex); }

// No thread wakes for the end of a period. The accounts have not changed since, so they still tell what they were then.
WaitLedger::Moment WaitLedger::advance() {
    const Instant time = Stopwatch::now();
    const Moment before = process_.latest;
    const Moment now = process_.latest = {time, std::max(before.blocked, process_.blocked.until(time))};
    if (time < process_.next_end) return now;
    process_.next_end = Instant::max();
    for (WaitLedger* const ledger : process_.ledgers) {
        if (ledger->end_of_period() <= time) ledger->close_periods(before, now);
        process_.next_end = std::min(process_.next_end, ledger->end_of_period());
    }
    return now;
}

WaitLedger::Period WaitLedger::open_period(const Moment& now, Duration core_wait) const {
    Period period = periods_[closed_];
    period.in_calls = process_.in_calls.at(now) - in_calls_before_period_;
    period.core_wait = core_wait - core_wait_before_period_;
    for (const Peer& peer : peers_) period.add({peer.member, peer.waited.at(now) - peer.before_period});
    return period;
}

void WaitLedger::close_periods(const Moment& before, const Moment& now) {
    const Duration core_wait = core_wait_();
    for (Instant end = end_of_period(); end <= now.time; end = end_of_period()) {
        close_period({end, interpolate(before.blocked, now.blocked, end - before.time, now.time - before.time)},
                     interpolate(core_wait_before_period_, core_wait, period_, period_ + (now.time - end)));
    }
}

void WaitLedger::close_period(const Moment& end, Duration core_wait) {
    periods_[closed_] = open_period(end, core_wait);
    core_wait_before_period_ = core_wait;
    in_calls_before_period_ = process_.in_calls.at(end);
    for (Peer& peer : peers_) peer.before_period = peer.waited.at(end);
    if (++closed_ < periods_.size()) return;
    closed_ /= 2;
    period_ *= 2;
    for (size_t i = 0; i < closed_; ++i) {
        Period joined = std::exchange(periods_[2 * i], {});
        const Period second = std::exchange(periods_[2 * i + 1], {});
        joined.in_calls += second.in_calls;
        joined.core_wait += second.core_wait;
        for (const Waited& waited : second.longest) joined.add(waited);
        periods_[i] = joined;
    }
}

void WaitLedger::change_call(Charging from, Charging to, const Moment& now) { process_.in_calls.change(from, to, now); }

WaitLedger::Peer* WaitLedger::begin_wait(int member, Charging charging, const Moment& now) {
    auto peer = std::ranges::find(peers_, member, &Peer::member);
    if (peer == peers_.end()) {
        // A step may wait briefly for more peers than there is room for, and those must not displace a straggler.
        const auto last_use = [](const Peer& one) {
            return std::tuple(one.waited.running(), one.last_long_wait, one.last_wait);
        };
        peer = std::ranges::min_element(peers_, {}, last_use);
        if (peer->waited.running()) return nullptr;
        periods_[closed_].add({peer->member, peer->waited.at(now) - peer->before_period});
        *peer = {};
        peer->member = peer->total.member = member;
    }
    if (!peer->waited.running()) peer->before_wait = peer->waited.at(now);
    peer->waited.change(Charging::never, charging, now);
    peer->last_wait = now.time;
    return &*peer;
}

void WaitLedger::end_wait(Peer& peer, Charging charging, uint64_t call, const Moment& now) {
    peer.waited.change(charging, Charging::never, now);
    const Duration wait = peer.waited.at(now) - peer.before_wait;
    if (call != 0 && !peer.waited.running() && wait >= shortest_long_wait_) add_long_wait(peer, wait, call, now.time);
}

void WaitLedger::add_long_wait(Peer& peer, Duration wait, uint64_t call, Instant now) {
    peer.last_long_wait = now;
    if (peer.total.calls == 0) {
        peer.window_start = now - wait;
        peer.window = first_window;
    }
    if (std::exchange(peer.call, call) != call) {
        peer.longest_in_call = {};
        ++peer.total.calls;
    }
    peer.total.time += std::max(wait, peer.longest_in_call) - peer.longest_in_call;
    peer.longest_in_call = std::max(wait, peer.longest_in_call);

    const Duration span = now - peer.window_start;
    if (span < peer.window || peer.total.calls - peer.before_window.calls < fewest_calls) return;
    const bool large = peer.total.time - peer.before_window.time >= large_share * span;
    peer.before_window = peer.total;
    peer.window_start = now;
    peer.window = large ? std::min(2 * peer.window, longest_window) : first_window;
    if (!large) return;
    peer.to_report = true;
    has_long_waits_ = true;
    on_long_waits_();
}

Duration WaitLedger::in_calls() {
    const auto held = lock();
    return process_.in_calls.at(advance()) - in_calls_before_job_;
}

WaitLedger::Summary WaitLedger::summary() {
    const auto held = lock();
    const Moment now = advance();
    Summary summary{now.time - start_, process_.in_calls.at(now) - in_calls_before_job_, {}, period_, {}};
    for (const Peer& peer : peers_) {
        if (peer.member >= 0) summary.waits.push_back({peer.member, peer.waited.at(now)});
    }
    for (size_t i = 0; i < closed_; ++i) summary.periods.push_back(periods_[i]);
    summary.periods.push_back(open_period(now, core_wait_()));
    return summary;
}

std::vector<WaitLedger::LongWaits> WaitLedger::take_long_waits() {
    std::vector<LongWaits> taken;
    if (!has_long_waits_.exchange(false)) return taken;
    const auto held = lock();
    for (Peer& peer : peers_) {
        if (std::exchange(peer.to_report, false)) taken.push_back(peer.total);
    }
    return taken;
}

std::vector<int> WaitLedger::smallest_communicator_with(int member) const {
    const auto held = lock();
    std::span<const int> smallest;
    for (const std::span<const int> members : communicators_) {
        if ((smallest.empty() || members.size() < smallest.size()) && std::ranges::count(members, member) > 0)
            smallest = members;
    }
    return {smallest.begin(), smallest.end()};
}

}  // namespace comm
