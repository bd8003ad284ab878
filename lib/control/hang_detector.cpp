#include "lib/control/hang_detector.hpp"

#include <algorithm>

namespace comm {

constexpr size_t reported_calls = 64;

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
void HangDetector::query(int peer) {
    PeerStatus& status = peers_[peer];
    if (status.asked) return;
    status.asked = Clock::now();
    info_.send(peer, StatusQuery{recorder_.entered()});
}

void HangDetector::on_query(int peer, const StatusQuery& query) {
    queried_by_[peer] = query.number;
    info_.send(peer, report(query.number));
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
    return find_mismatch(peer, report);
}

bool HangDetector::has_confirmed(int peer, uint64_t number) const {
    const auto found = peers_.find(peer);
    if (found == peers_.end()) return false;
    const std::optional<StatusReport>& report = found->second.report;
    if (!report || report->latest.number < number) return false;
    return report->latest.number > number || report->finished || !has_private_counts(report->latest.signature.kind);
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

// A call without a root completes only after every rank has entered it.
Record HangDetector::last_known_call(const PeerStatus& status) const {
    Record last = status.report ? status.report->latest : Record{.signature = {.kind = CallKind::init}};
    for (const Record& record : recorder_.history(recorder_.completed(), FlightRecorder::depth)) {
        const CallKind kind = record.signature.kind;
        if (record.number > last.number && !has_root(kind) && kind != CallKind::refused) last = record;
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
    if (theirs && theirs->waiter != self && theirs->rank != self && theirs->rank < info_.members.size()) return theirs;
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
    for (const auto& [peer, number] : queried_by_) info_.send(peer, report(number));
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
        return fmt::format("{} has finished {}, but its data has not arrived (check the link from it to rank {})", who,
                           last, suspect->waiter);
    }
    if (peers.empty()) return fmt::format("{} has not made the matching call itself", info_.describe(info_.rank));
    const auto found = peers_.find(peers.front());
    const std::optional<StatusReport> report = found == peers_.end() ? std::nullopt : found->second.report;
    return fmt::format("it waits for {}{}", info_.describe(peers.front()),
                       report ? ", which waits in " + report->activity : "");
}

}  // namespace comm
