#include "lib/control/hang_detector.hpp"

#include <algorithm>

namespace comm {

constexpr size_t reported_calls = 64;
// Or the questions of all ranks that wait in destroy would add up on their way to a late one.
constexpr Duration relay_interval = 20ms;

void HangDetector::begin_stall(std::vector<int> peers, std::string activity, Duration reply_timeout) {
    awaited_ = std::move(peers);
    activity_ = std::move(activity);
    reply_timeout_ = reply_timeout;
    std::erase(awaited_, info_.rank);
    update_suspect();
    for (const int peer : awaited_) query(peer);
}

void HangDetector::end_stall() {
    for (auto& [peer, status] : peers_) status.report.reset();
    awaited_.clear();
    activity_.clear();
    update_suspect();
    queried_by_.clear();
}

// One query at a time, so that those to a frozen peer do not pile up.
void HangDetector::query(int peer, uint64_t to_confirm) {
    PeerStatus& status = peers_[peer];
    if (status.asked && !std::exchange(status.query_lost, false)) return;
    status.asked = status.asked.value_or(Clock::now());
    info_.send(peer, StatusQuery{recorder_.entered(), to_confirm});
}

void HangDetector::on_disconnect(int peer) {
    const auto found = peers_.find(peer);
    if (found != peers_.end()) found->second.query_lost = found->second.asked.has_value();
}

void HangDetector::on_query(int peer, const StatusQuery& query) {
    queried_by_[peer] = query.number;
    ConfirmationTree::Branch* const branch = tree_.find(peer);
    if (branch != nullptr && query.to_confirm > 0) relay_question(*branch, query.to_confirm);
    send_report(peer, query.number);
}

void HangDetector::send_report(int peer, uint64_t around) {
    // Read first, so that the history reaches as far.
    const uint64_t confirmed = std::min(last_checked_call(), tree_.confirmed(peer));
    StatusReport status = report(around);
    status.confirmed = confirmed;
    if (ConfirmationTree::Branch* const branch = tree_.find(peer)) {
        if (confirmed >= branch->wanted) branch->wanted = 0;
        // Even if it is in no call, this rank is then a link in the peer's chain of waits, and not its end.
        if (branch->wanted > 0 && branch->wanted <= status.latest.number && status.activity.empty()) {
            status.activity = fmt::format("the confirmation of {}", describe(status.latest));
            status.suspect = suspect_among(tree_.unconfirmed(branch->wanted, peer));
        }
    }
    info_.send(peer, std::move(status));
}

StatusReport HangDetector::report(uint64_t around) const {
    const Record latest = recorder_.latest();
    const bool finished = recorder_.completed() >= latest.number;
    return {.latest = latest,
            .finished = finished,
            .activity = activity_.empty() && !finished ? describe(latest) : activity_,
            .suspect = suspect_,
            .history = recorder_.history(around, reported_calls)};
}

std::optional<Error> HangDetector::on_report(int peer, const StatusReport& report) {
    const StatusReport summary{report.latest, report.finished, report.leaving, report.activity, report.suspect, {}};
    peers_[peer] = {{}, summary};
    update_suspect();
    // A peer that is too far ahead to remember the call has no history of it, and leaves nothing to compare.
    uint64_t compared = recorder_.entered();
    if (!report.history.empty()) compared = std::min(compared, report.history.back().number);
    std::optional<Error> mismatch = find_mismatch(peer, report);
    if (ConfirmationTree::Branch* const branch = tree_.find(peer); branch != nullptr && !mismatch) {
        // A rank leaves only when all have confirmed its calls, and any further call fails for its absence.
        branch->confirmed =
            report.leaving ? UINT64_MAX : std::max(branch->confirmed, std::min(report.confirmed, compared));
        send_confirmations();
    }
    return mismatch;
}

void HangDetector::ask_for_confirmation() {
    send_confirmations();
    for (const int peer : unconfirmed()) query(peer, recorder_.entered());
}

// Counts that only a pair knows are checked when their data arrives, and all else when a call is entered.
uint64_t HangDetector::last_checked_call() const {
    const Record latest = recorder_.latest();
    const bool checking = has_private_counts(latest.signature.kind) && recorder_.completed() < latest.number;
    return checking ? latest.number - 1 : latest.number;
}

// Nothing tells the control thread when a call is made, so the asker repeats its question until it is confirmed.
void HangDetector::relay_question(ConfirmationTree::Branch& asker, uint64_t number) {
    asker.wanted = number;
    if (recorder_.entered() < number) return;
    for (const int peer : tree_.unconfirmed(number, asker.neighbour)) {
        Time& next_relay = tree_.find(peer)->next_relay;
        if (Clock::now() < next_relay) continue;
        next_relay = Clock::now() + relay_interval;
        query(peer, number);
    }
}

void HangDetector::send_confirmations() {
    for (const ConfirmationTree::Branch& branch : tree_.branches()) {
        if (branch.wanted > 0 && branch.wanted <= std::min(last_checked_call(), tree_.confirmed(branch.neighbour))) {
            send_report(branch.neighbour, branch.wanted);
        }
    }
}

std::optional<Error> HangDetector::find_mismatch(int peer, const StatusReport& report) const {
    bool agreed_before = false;
    for (const Record& theirs : report.history) {
        const std::vector<Record> found = recorder_.history(theirs.number, 1);
        if (found.empty() || found.front().number != theirs.number) continue;
        const Record& ours = found.front();
        if (ours.digest == theirs.digest) {
            agreed_before = true;
            continue;
        }
        const auto [low, high] = std::minmax(peer, info_.rank);
        const auto called = [&](int rank) { return describe((rank == peer ? theirs : ours).signature); };
        if (ours.signature != theirs.signature) {
            return Error(COMM_ERR_MISMATCH, "call #{} differs: {} called {}, {} called {}", ours.number,
                         info_.describe(low), called(low), info_.describe(high), called(high));
        }
        const char* const how = ours.signature.kind == CallKind::init
                                    ? "with another COMM_REPRODUCIBLE or COMM_ALGORITHM"
                                : agreed_before ? "with other counts for some ranks"
                                                : "after earlier calls that differ";
        return Error(COMM_ERR_MISMATCH, "call #{} differs: {} called {}, and so did {}, but {}", ours.number,
                     info_.describe(low), called(low), info_.describe(high), how);
    }
    return {};
}

// Most calls complete only after every rank has entered them.
Record HangDetector::last_known_call(const PeerStatus& status) const {
    Record last = status.report ? status.report->latest : Record{.signature = {.kind = CallKind::init}};
    for (const Record& record : recorder_.history(recorder_.completed(), FlightRecorder::depth)) {
        if (record.number > last.number && hears_from_all(record.signature.kind)) last = record;
    }
    return last;
}

std::optional<Suspect> HangDetector::suspect_behind(int peer) const {
    const auto found = peers_.find(peer);
    if (found == peers_.end()) return {};
    const PeerStatus& status = found->second;
    const auto self = static_cast<uint32_t>(info_.rank);
    if (status.asked && Clock::now() - *status.asked >= reply_timeout_) {
        return Suspect{static_cast<uint32_t>(peer), self, true, last_known_call(status)};
    }
    if (!status.report) return {};
    const Suspect itself{static_cast<uint32_t>(peer), self, false, status.report->latest};
    if (status.report->activity.empty()) return itself;
    // A suspect that this rank itself first reported, or that is this rank, is out of date.
    const std::optional<Suspect>& theirs = status.report->suspect;
    if (theirs && theirs->waiter != self && theirs->rank != self &&
        std::max(theirs->rank, theirs->waiter) < info_.members.size())
        return theirs;
    // A peer that waits for nobody late, yet stays out of this rank's collective, is deadlocked with it.
    const bool stays_out = recorder_.completed() < recorder_.entered() && itself.last.number < recorder_.entered();
    return stays_out ? std::optional(itself) : std::nullopt;
}

std::optional<Suspect> HangDetector::suspect_among(std::span<const int> peers) const {
    std::optional<Suspect> suspect;
    for (const int peer : peers) {
        const std::optional<Suspect> candidate = suspect_behind(peer);
        if (candidate && (!suspect || (candidate->silent && !suspect->silent))) suspect = candidate;
    }
    return suspect;
}

void HangDetector::update_suspect() {
    const std::optional<Suspect> suspect = suspect_among(awaited_);
    const auto identity = [](const std::optional<Suspect>& one) {
        return one ? std::pair(one->rank, one->silent) : std::pair(UINT32_MAX, false);
    };
    if (identity(std::exchange(suspect_, suspect)) == identity(suspect)) return;
    for (const auto& [peer, number] : queried_by_) send_report(peer, number);
}

std::string HangDetector::explain_stall(std::vector<int> peers, bool in_collective) const {
    std::erase(peers, info_.rank);
    // Peers that lead only back here are held up by another of this rank's waits.
    std::optional<Suspect> suspect = suspect_among(peers);
    if (!suspect && !peers.empty()) suspect = suspect_;
    if (suspect) {
        const std::string who = info_.describe(static_cast<int>(suspect->rank));
        const std::string last = describe(suspect->last);
        if (suspect->silent) {
            return fmt::format(
                "{} does not answer, so it is frozen or its host is cut off; its last call known here was {}", who,
                last);
        }
        if (!in_collective)
            return fmt::format("{} has not made the matching call; its last collective was {}", who, last);
        if (suspect->last.number < recorder_.entered()) {
            return fmt::format("{} has not entered it; its last call was {}", who, last);
        }
        return fmt::format("{} has finished {}, but its data has not arrived (check the link from it to {})", who, last,
                           info_.mention(static_cast<int>(suspect->waiter)));
    }
    if (peers.empty()) return fmt::format("{} has not made the matching call itself", info_.describe(info_.rank));
    const auto found = peers_.find(peers.front());
    const std::optional<StatusReport> report = found == peers_.end() ? std::nullopt : found->second.report;
    return fmt::format("it waits for {}{}", info_.describe(peers.front()),
                       report ? ", which waits in " + report->activity : "");
}

}  // namespace comm
