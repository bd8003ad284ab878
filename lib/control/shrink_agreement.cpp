#include "lib/control/shrink_agreement.hpp"

#include <algorithm>

namespace comm {
namespace {

using State = Vote::State;

constexpr Duration poll_period = 50ms;
constexpr int leaders_polled_ahead = 32;

bool has_proposal(const Vote& vote) { return !vote.proposal.ranks.empty(); }
bool accepted_own_ballot(const Vote& vote) { return has_proposal(vote) && vote.accepted_in == vote.ballot; }
bool accepted_later(const Vote& vote, const Vote& other) {
    return has_proposal(vote) && (!has_proposal(other) || vote.accepted_in > other.accepted_in);
}

}  // namespace

void ShrinkAgreement::join(uint64_t completed, Duration timeout, Time now) {
    if (vote_.state != State::absent) return;
    vote_.state = State::joined;
    vote_.completed = completed;
    reply_timeout_ = std::clamp<Duration>(timeout, 1s, 10s);
    join_deadline_ = now + timeout;
    final_deadline_ = join_deadline_ + timeout + 4 * reply_timeout_;
}

void ShrinkAgreement::abort() {
    if (running()) give_up({COMM_ERR_ABORTED, "another thread called comm_abort"});
}

const Survivors& ShrinkAgreement::outcome(std::string_view name) const {
    if (vote_.state != State::decided) throw Error(failure_.status, "{} cannot shrink: {}", name, failure_.text);
    if (!std::ranges::binary_search(vote_.proposal.ranks, static_cast<uint32_t>(rank_))) {
        throw Error(COMM_ERR_PEER_LOST, "{} cannot shrink: it came too late, and {} ranks have gone on without it",
                    name, vote_.proposal.ranks.size());
    }
    return vote_.proposal;
}

Vote ShrinkAgreement::tombstone() const {
    Vote vote = vote_;
    if (vote.state == State::absent) vote.state = State::left;
    return vote;
}

void ShrinkAgreement::on_vote(int peer, const Vote& vote, Time now) {
    if (has_proposal(vote) && vote.proposal.ranks.back() >= static_cast<uint32_t>(size_)) return;
    Voter& voter = voters_[peer];
    voter = {.state = vote.state,
             .completed = vote.completed,
             .ballot = vote.ballot,
             .accepted = accepted_own_ballot(vote),
             .late = vote.state == State::absent && now > join_deadline_,
             .exited = vote.state == State::left,
             .next_poll = voter.next_poll};
    if (accepted_later(vote, highest_accepted_)) highest_accepted_ = vote;

    bool changed = false;
    if (vote.state == State::decided && (running() || vote_.state == State::absent)) {
        vote_.state = State::decided;
        vote_.proposal = vote.proposal;
    } else if (running() && vote.state == State::joined && vote.ballot >= vote_.ballot) {
        changed = vote.ballot > vote_.ballot || (accepted_own_ballot(vote) && !accepted_own_ballot(vote_));
        vote_.ballot = vote.ballot;
        if (accepted_own_ballot(vote)) {
            vote_.accepted_in = vote.ballot;
            vote_.proposal = vote.proposal;
        }
    }
    if (vote.wants_reply || changed) send_(peer, vote_);
}

void ShrinkAgreement::on_disconnect(int peer, bool exited) {
    voters_[peer].exited |= exited;
    voters_[peer].connected = false;
}

Time ShrinkAgreement::tick(Time now) {
    if (running()) follow(now);
    if (running() && leader() == rank_) lead(now);
    if (running() && now > final_deadline_) give_up({COMM_ERR_TIMEOUT, "the survivors did not agree in time"});
    return running() ? now + poll_period : Time::max();
}

bool ShrinkAgreement::is_excluded(const Voter& voter, Time now) const {
    return voter.exited || voter.late || voter.state == State::given_up ||
           (voter.asked && now - *voter.asked > reply_timeout_);
}

void ShrinkAgreement::poll(int peer, Time now) {
    Voter& voter = voters_[peer];
    if (peer == rank_ || voter.exited || now < voter.next_poll || (voter.asked && voter.connected)) return;
    voter.asked = voter.asked.value_or(now);
    voter.connected = true;
    voter.next_poll = now + poll_period;
    Vote request = vote_;
    request.wants_reply = true;
    send_(peer, request);
}

void ShrinkAgreement::follow(Time now) {
    while (leader() != rank_ && is_excluded(voters_[leader()], now)) ++vote_.ballot;
    poll(leader(), now);
    // A lost host takes many would-be leaders with it. Polling them now lets their timeouts run side by side.
    const std::optional<Time> asked = voters_[leader()].asked;
    if (!asked || now - *asked < 4 * poll_period) return;
    for (int i = 1; i < std::min(leaders_polled_ahead, size_); ++i) poll((leader() + i) % size_, now);
}

void ShrinkAgreement::lead(Time now) {
    if (!accepted_own_ballot(vote_)) {
        const std::optional<Survivors> joined = collect_quorum(now);
        if (!joined) return;
        if (accepted_later(highest_accepted_, vote_)) vote_.proposal = highest_accepted_.proposal;
        if (!has_proposal(vote_)) vote_.proposal = *joined;
        vote_.accepted_in = vote_.ballot;
        broadcast();
    }
    if (!collect_quorum(now)) return;
    vote_.state = State::decided;
    broadcast();
}

// The ranks that are in this ballot and have accepted its proposal, if it has one yet. Returns nothing while it waits
// for more, and gives up if those that remain are no quorum.
std::optional<Survivors> ShrinkAgreement::collect_quorum(Time now) {
    const bool proposed = accepted_own_ballot(vote_);
    Survivors quorum{{}, vote_.completed};
    std::vector<uint32_t> not_exited;
    bool waiting = false;
    for (int rank = 0; rank < size_; ++rank) {
        const Voter& voter = voters_[rank];
        if (rank == rank_ || !voter.exited) not_exited.push_back(static_cast<uint32_t>(rank));
        const bool joined = voter.state == State::joined && voter.ballot == vote_.ballot && !is_excluded(voter, now);
        if (rank == rank_ || (joined && (!proposed || voter.accepted))) {
            quorum.ranks.push_back(static_cast<uint32_t>(rank));
            if (rank != rank_) quorum.completed = std::min(quorum.completed, voter.completed);
        } else if (!is_excluded(voter, now)) {
            waiting = true;
        }
        if (!joined || proposed) poll(rank, now);
    }
    // Even if these are a quorum already: should they all exit, the rest would be a quorum that knew no proposal.
    if (waiting) return {};
    // A quorum is a majority of the ranks not known to have exited, or exactly half with the lowest of them.
    const size_t tie_breaker = quorum.ranks.front() == not_exited.front() ? 1 : 0;
    if (2 * quorum.ranks.size() + tie_breaker > not_exited.size()) return quorum;
    give_up({COMM_ERR_PEER_LOST,
             fmt::format("it reaches only {} of the {} ranks, which is no majority of those that may still run",
                         quorum.ranks.size(), size_)});
    return {};
}

void ShrinkAgreement::broadcast() {
    for (const auto& [peer, voter] : voters_) {
        if (peer != rank_ && !voter.exited) send_(peer, vote_);
    }
}

void ShrinkAgreement::give_up(Failure failure) {
    vote_.state = State::given_up;
    failure_ = std::move(failure);
    broadcast();
}

}  // namespace comm
