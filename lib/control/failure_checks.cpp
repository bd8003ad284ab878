// The checks that turn what the control plane sees into a failure. Each ends in `break_with`, which tells every rank.
#include <algorithm>

#include "lib/control/control.hpp"

namespace comm {

void Control::on_loss(int member, const Loss& loss) {
    const int peer = info_.rank_of(member);
    if (peer == info_.size()) return;
    // A shrink dials for its own proof, so that who may go on does not depend on who was a dead rank's neighbour.
    agreement_.on_disconnect(peer, loss.exited && agreement_.running());
    subset_barrier_.on_loss(peer, loss);
    hang_detector_.on_disconnect(peer);
    if (!watched_.contains(peer)) return;
    unreachable_.insert(peer);
    if (departed_.contains(peer)) return;
    const bool would_have_told = is_neighbour(peer) || connections_.has_link(peer);
    break_with(Error(COMM_ERR_PEER_LOST, "{} is lost: it {} or is cut off from {} ({})", info_.describe(peer),
                     would_have_told ? "died, exited without comm_destroy" : "destroyed its communicators, died",
                     info_.mention(info_.rank), loss.reason));
}

void Control::on_local_error(const Error& error) {
    Error cause = error;
    if_memory_allows([&] { cause = Error(error.status(), "{} failed: {}", info_.describe(info_.rank), error.what()); });
    break_with(cause);
    info_.job->or_disconnect([&] { subset_barrier_.fail(cause); });
}

void Control::handle(int peer, const StatusReport& report) {
    if (const std::optional<Error> mismatch = hang_detector_.on_report(peer, report)) break_with(*mismatch);
    if (!report.leaving) return;
    departed_.try_emplace(peer, Departure{report.latest, Clock::now()});
    connections_.on_departure(peer);
    last_common_call_ = std::min(last_common_call_.load(), report.latest.number);
    break_if_peer_left_early();
}

// A peer that may have voted in a shrink must not count as exited, or this rank could decide against the others.
void Control::handle(int peer, const Forgotten& forgotten) {
    subset_barrier_.on_destroy(peer);
    if (!departed_.try_emplace(peer, Departure{{}, Clock::now(), forgotten.ordinary}).second) return;
    connections_.on_departure(peer);
    handle(peer, Vote{.state = forgotten.ordinary ? Vote::State::left : Vote::State::given_up, .proposal = {}});
}

void Control::handle(int peer, const Probe& probe) {
    if (!broken()) deadlock_detector_.on_probe(peer, probe);
}

// Returns when to call again.
Time Control::break_if_deadlocked() {
    const Time due = deadlock_detector_.tick();
    if (Clock::now() < due) return due;
    break_with(*deadlock_detector_.verdict());
    return Time::max();
}

void Control::fail_unless_explained(int peer, const Error& error) {
    Job::Lock lock = info_.job->lock();
    if (broken()) return;
    hang_detector_.query(peer);
    info_.job->wait(lock, Clock::now() + longest_delay, [&] { return broken() || departed_.contains(peer); });
    if (departed_.contains(peer) && error.status() == COMM_ERR_PEER_LOST) break_for_departure(peer, "a call");
    break_with(error);
}

void Control::query_peers(std::span<const int> peers, const std::string& activity, Time polled, Duration grace) {
    const Job::Lock lock = info_.job->lock();
    for (const int peer : peers) {
        const auto departed = departed_.find(peer);
        if (departed != departed_.end() && polled - departed->second.since > std::min(grace, longest_delay)) {
            return break_for_departure(peer, activity);
        }
        if (peer != info_.rank) hang_detector_.query(peer);
    }
}

void Control::fail_if_peer_left_early() {
    const Job::Lock lock = info_.job->lock();
    break_if_peer_left_early();
}

void Control::break_if_peer_left_early() {
    const Record latest = recorder_.latest();
    if (latest.signature.kind == CallKind::refused) return;
    for (const auto& [peer, departure] : departed_) {
        if (departure.last && departure.last->number < latest.number)
            return break_for_departure(peer, describe(latest));
    }
}

void Control::break_for_departure(int peer, std::string_view call) {
    const Departure& departure = departed_.at(peer);
    break_with(Error(COMM_ERR_PEER_LOST, "{} destroyed the communicator {}{}, but {} still needs it for {}",
                     info_.describe(peer), departure.last ? "after " + describe(*departure.last) : "long ago",
                     departure.certain ? "" : ", or failed to make it", info_.describe(info_.rank), call));
}

}  // namespace comm
