#include "lib/trace/wait_meter.hpp"

namespace comm {
namespace {

bool is_same_call(const std::optional<Record>& one, const std::optional<Record>& other) {
    return one && other ? one->number == other->number && one->signature == other->signature : !one && !other;
}

}  // namespace

WaitMeter::WaitMeter(WaitLedger& ledger, std::span<const int> members) : ledger_(ledger), members_(members) {
    const auto held = ledger_.lock();
    entry_ = ledger_.communicators_.insert(ledger_.communicators_.end(), members);
}

WaitMeter::~WaitMeter() {
    const auto held = ledger_.lock();
    ledger_.communicators_.erase(entry_);
}

void WaitMeter::enter(const std::optional<Record>& call, Charging charging) {
    const bool same_call = in_call() && is_same_call(call, call_);
    if (same_call && charging == charging_) return;
    const auto held = ledger_.lock();
    const WaitLedger::Moment now = ledger_.advance();
    end_waits(now);
    ledger_.change_call(std::exchange(charging_, charging), charging, now);
    due_ = shortest_wait;
    if (same_call) return;
    call_ = call;
    // Ranks come to init, a split, a shrink or a grow when they are ready, and none is a straggler for that.
    serial_ = call && sets_up(call->signature.kind) ? 0 : ++ledger_.calls_;
    entered_ = now.time;
}

void WaitMeter::wait(std::span<const Blocker> blockers) {
    due_ = forever;
    if (charging_ == Charging::never) return;
    const auto held = ledger_.lock();
    const WaitLedger::Moment now = ledger_.advance();
    // The new ones begin first, so that a wait that goes on is not cut in two.
    decltype(awaited_) awaited{};
    auto* next = awaited.begin();
    for (const Blocker& blocker : blockers) {
        if (next == awaited.end()) break;
        if (blocker.peer < 0) continue;
        const int member = members_[static_cast<size_t>(blocker.peer)];
        if (std::any_of(awaited.begin(), next, [&](const auto* peer) { return peer->member == member; })) continue;
        if (auto* const peer = ledger_.begin_wait(member, charging_, now)) *next++ = peer;
    }
    end_waits(now);
    awaited_ = awaited;
}

void WaitMeter::wait_no_more() {
    due_ = shortest_wait;
    if (awaited_.front() == nullptr) return;
    const auto held = ledger_.lock();
    end_waits(ledger_.advance());
}

void WaitMeter::leave() {
    due_ = shortest_call;
    const auto held = ledger_.lock();
    const WaitLedger::Moment now = ledger_.advance();
    end_waits(now);
    ledger_.change_call(std::exchange(charging_, Charging::never), Charging::never, now);
}

void WaitMeter::end_waits(const WaitLedger::Moment& now) {
    for (WaitLedger::Peer*& peer : awaited_) {
        if (peer != nullptr) ledger_.end_wait(*std::exchange(peer, nullptr), charging_, serial_, now);
    }
}

std::optional<WaitMeter::Activity> WaitMeter::activity() const {
    const auto held = ledger_.lock();
    if (charging_ == Charging::never) return {};
    const WaitLedger::Moment now = ledger_.advance();
    Activity activity{call_, now.time - entered_, {}};
    for (const WaitLedger::Peer* const peer : awaited_) {
        if (peer != nullptr) activity.waits.push_back({peer->member, peer->waited.at(now) - peer->before_wait});
    }
    return activity;
}

}  // namespace comm
