#include "lib/control/shrink_agreement.hpp"

#include <algorithm>

namespace comm {
namespace {

using namespace std::chrono_literals;
using State = Vote::State;

constexpr Duration question_period = 50ms;
constexpr int successors_watched = 32;

bool has_proposal(const Vote& vote) { return !vote.proposal.ranks.empty(); }
bool accepted_own_ballot(const Vote& vote) { return has_proposal(vote) && vote.accepted_in == vote.ballot; }

}  // namespace

void ShrinkAgreement::join(uint64_t completed, Duration timeout) {
    if (vote_.state != State::absent) return;
    vote_.state = State::joined;
    vote_.completed = completed;
    patience_ = std::clamp<Duration>(timeout, 1s, 10s);
    deadline_ = Clock::now() + timeout;
    last_chance_ = deadline_ + timeout + 4 * patience_;
    info_.job->wake();
}

void ShrinkAgreement::abort() {
    if (!running()) return;
    give_up({COMM_ERR_ABORTED, "another thread called comm_abort"});
    info_.job->wake();
}

const Survivors& ShrinkAgreement::outcome() const {
    if (vote_.state != State::decided) {
        throw Error(failure_.status, "{} cannot shrink: {}", info_.describe(info_.rank), failure_.text);
    }
    if (!std::ranges::binary_search(vote_.proposal.ranks, static_cast<uint32_t>(info_.rank))) {
        throw Error(COMM_ERR_PEER_LOST, "{} cannot shrink: it came too late, and {} ranks have gone on without it",
                    info_.describe(info_.rank), vote_.proposal.ranks.size());
    }
    return vote_.proposal;
}

Vote ShrinkAgreement::last_vote() const {
    Vote vote = vote_;
    if (vote.state == State::absent) vote.state = State::left;
    return vote;
}

void ShrinkAgreement::hear(int peer, const Vote& vote) {
    if (has_proposal(vote) && vote.proposal.ranks.back() >= info_.members.size()) return;
    Voter& voter = voters_[peer];
    voter = {vote.state, vote.completed, vote.ballot,        accepted_own_ballot(vote), vote.state == State::left,
             {},         true,           voter.next_question};
    if (has_proposal(vote) && (!has_proposal(best_known_) || vote.accepted_in > best_known_.accepted_in))
        best_known_ = vote;

    bool changed = false;
    if (vote.state == State::decided && vote_.state != State::given_up) {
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
    if (vote.wants_reply || changed) info_.send(peer, vote_);
}

void ShrinkAgreement::on_loss(int peer, const Loss& loss) {
    // A connection also closes when a partition outlasts it, so only a refused dial proves an exit.
    Voter& voter = voters_[peer];
    voter.exited |= loss.exited;
    voter.reachable = false;
}

void ShrinkAgreement::tick(Poller& poller) {
    if (running()) follow();
    if (running() && leader() == info_.rank) lead();
    if (running() && Clock::now() > last_chance_) give_up({COMM_ERR_TIMEOUT, "the survivors did not agree in time"});
    if (running()) poller.wake_by(Clock::now() + question_period);
}

bool ShrinkAgreement::is_out(const Voter& voter) const {
    const Time now = Clock::now();
    return voter.exited || voter.state == State::given_up || (voter.asked && now - *voter.asked > patience_) ||
           (voter.state == State::absent && now > deadline_ && !voter.asked && voter.next_question != Time{});
}

// Leaving aside ranks known to have exited: a majority, or exactly half with the lowest rank.
bool ShrinkAgreement::is_quorum(const std::vector<uint32_t>& ranks) const {
    size_t inside = 0;
    size_t outside = 0;
    bool has_lowest = false;
    for (int rank = 0; rank < info_.size(); ++rank) {
        const auto voter = voters_.find(rank);
        if (voter != voters_.end() && voter->second.exited) continue;
        const bool counted = std::ranges::binary_search(ranks, static_cast<uint32_t>(rank));
        if (inside + outside == 0) has_lowest = counted;
        ++(counted ? inside : outside);
    }
    return inside > outside || (inside == outside && has_lowest);
}

void ShrinkAgreement::watch(int peer) {
    Voter& voter = voters_[peer];
    const Time now = Clock::now();
    if (peer == info_.rank || voter.exited || now < voter.next_question || (voter.asked && voter.reachable)) return;
    voter.asked = voter.asked.value_or(now);
    voter.reachable = true;
    voter.next_question = now + question_period;
    Vote question = vote_;
    question.wants_reply = true;
    info_.send(peer, std::move(question));
}

void ShrinkAgreement::follow() {
    while (leader() != info_.rank && is_out(voters_[leader()])) {
        ++vote_.ballot;
        voters_[leader()].next_question = {};
    }
    watch(leader());
    // A lost host takes many leaders with it, whose silences should run side by side.
    const std::optional<Time> asked = voters_[leader()].asked;
    if (!asked || Clock::now() - *asked < 4 * question_period) return;
    for (int i = 1; i < std::min(successors_watched, info_.size()); ++i) watch((leader() + i) % info_.size());
}

void ShrinkAgreement::lead() {
    const bool proposed = accepted_own_ballot(vote_);
    Survivors willing{{}, vote_.completed};
    bool awaited = false;
    for (int rank = 0; rank < info_.size(); ++rank) {
        const Voter& voter = voters_[rank];
        const bool joined = voter.state == State::joined && voter.ballot == vote_.ballot && !is_out(voter);
        if (rank == info_.rank || (joined && (!proposed || voter.accepted))) {
            willing.ranks.push_back(static_cast<uint32_t>(rank));
            if (rank != info_.rank) willing.completed = std::min(willing.completed, voter.completed);
        } else if (!is_out(voter)) {
            awaited = true;
        }
        if (!joined || proposed) watch(rank);
    }

    const bool quorum = is_quorum(willing.ranks);
    if (proposed && quorum) {
        vote_.state = State::decided;
        return announce();
    }
    if (awaited) return;
    if (!quorum) {
        return give_up(
            {COMM_ERR_PEER_LOST,
             fmt::format("it reaches only {} of the {} ranks, which is no majority of those that may still run",
                         willing.ranks.size(), info_.size())});
    }
    if (has_proposal(best_known_) && (!has_proposal(vote_) || best_known_.accepted_in > vote_.accepted_in)) {
        vote_.proposal = best_known_.proposal;
    } else if (!has_proposal(vote_)) {
        vote_.proposal = std::move(willing);
    }
    vote_.accepted_in = vote_.ballot;
    announce();
    info_.job->wake();  // this rank alone may be a quorum
}

void ShrinkAgreement::announce() {
    for (const auto& [peer, voter] : voters_) {
        if (peer != info_.rank && !voter.exited) info_.send(peer, vote_);
    }
}

void ShrinkAgreement::give_up(Failure failure) {
    vote_.state = State::given_up;
    failure_ = std::move(failure);
    announce();
}

}  // namespace comm
