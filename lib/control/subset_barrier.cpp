#include "lib/control/subset_barrier.hpp"

#include <algorithm>

#include "lib/base/hash.hpp"

namespace comm {
namespace {

// The leader's timeout names the missing rank, so the others wait a little longer than it does.
constexpr Duration wait_for_leaders_timeout = 3s;

}  // namespace

void SubsetBarrier::enter(std::vector<int> ranks, Duration timeout) {
    ranks_ = std::move(ranks);
    subset_ = 0;
    for (const int rank : ranks_) subset_ = mix(subset_, static_cast<uint64_t>(rank));
    id_.reset();
    error_.reset();
    timeout_ = timeout;
    deadline_ = Clock::now() + timeout;
    if (leads()) {
        id_ = mix(mix(info_.id, subset_), ++led_);
        info_.job->expect(*id_);
        unready_ = {ranks_.begin() + 1, ranks_.end()};
    }
    running_ = true;
    for (const int peer : ranks_) {
        ++peers_[peer].sequence;
        if (is_partner(peer)) send(peer, SubsetSignal::Stage::arrived);
    }
    for (const int peer : ranks_) examine(peer);
    pass_if_all_are_ready();
}

void SubsetBarrier::time_out() {
    fail(Error(COMM_ERR_TIMEOUT,
               "the shrink timed out after {:g} s: {} has not joined it, so it is late, is frozen or leaves {} out",
               to_seconds(timeout_), info_.describe(leads() ? *unready_.begin() : ranks_.front()),
               info_.mention(info_.rank)));
}

void SubsetBarrier::fail(const Error& error) {
    if (!running_) return;
    error_ = error;
    finish(SubsetSignal::Stage::failed);
    // The leader may have let the others pass just now.
    if (id_) info_.job->never_made(*id_, {error.status(), error.what()});
}

uint64_t SubsetBarrier::outcome() const {
    if (error_) throw info_.error(error_->status(), error_->what());
    return *id_;
}

void SubsetBarrier::on_signal(int peer, const SubsetSignal& signal) {
    Peer& sender = peers_[peer];
    const uint64_t oldest_open = includes(peer) ? sender.sequence : sender.sequence + 1;
    if (signal.sequence < oldest_open) return;
    sender.heard[signal.sequence] = signal;
    examine(peer);
    pass_if_all_are_ready();
}

void SubsetBarrier::on_loss(int peer, const Loss& loss) {
    if (!includes(peer)) return;
    fail(Error(COMM_ERR_PEER_LOST,
               "{} is lost, but the shrink does not leave it out: it died or is cut off from {} ({})",
               info_.describe(peer), info_.mention(info_.rank), loss.reason));
}

void SubsetBarrier::on_destroy(int peer) {
    peers_[peer].destroyed = true;
    examine(peer);
}

std::vector<int> SubsetBarrier::waiting_peers() const {
    std::vector<int> waiting;
    for (const auto& [rank, peer] : peers_) {
        if (!peer.heard.empty() && peer.heard.rbegin()->second.stage == SubsetSignal::Stage::arrived)
            waiting.push_back(rank);
    }
    return waiting;
}

void SubsetBarrier::send(int peer, SubsetSignal::Stage stage) {
    SubsetSignal signal{stage, peers_[peer].sequence, subset_, id_.value_or(0)};
    if (error_) signal.failure = {error_->status(), error_->what()};
    info_.send(peer, std::move(signal));
}

// Acts on what is known of the peer.
void SubsetBarrier::examine(int peer) {
    if (!includes(peer)) return;
    const Peer& known = peers_[peer];
    const auto found = known.heard.find(known.sequence);
    const SubsetSignal* const signal = found == known.heard.end() ? nullptr : &found->second;
    if (signal != nullptr && signal->stage == SubsetSignal::Stage::failed)
        return fail(Error(signal->failure.status, "{}", signal->failure.text));
    if (known.destroyed) {
        return fail(Error(COMM_ERR_PEER_LOST, "{} has destroyed the communicator, but the shrink does not leave it out",
                          info_.describe(peer)));
    }
    if (signal == nullptr) return;
    if (signal->subset != subset_) {
        return fail(Error(COMM_ERR_MISMATCH, "the shrink differs: {} and {} leave out different ranks",
                          info_.describe(std::min(peer, info_.rank)), info_.describe(std::max(peer, info_.rank))));
    }
    if (peer == ranks_.front()) return follow(*signal);
    if (signal->stage == SubsetSignal::Stage::ready) unready_.erase(peer);
}

void SubsetBarrier::follow(const SubsetSignal& leaders) {
    if (!id_) {
        id_ = leaders.communicator;
        info_.job->expect(*id_);
        deadline_ = Clock::now() + timeout_ + wait_for_leaders_timeout;
        send(ranks_.front(), SubsetSignal::Stage::ready);
    }
    if (leaders.stage == SubsetSignal::Stage::passed) finish(SubsetSignal::Stage::passed);
}

void SubsetBarrier::pass_if_all_are_ready() {
    if (running_ && leads() && unready_.empty()) finish(SubsetSignal::Stage::passed);
}

// A peer that has spoken without being a partner has another subset, and must hear of the failure too.
void SubsetBarrier::finish(SubsetSignal::Stage stage) {
    running_ = false;
    for (const int rank : ranks_) {
        Peer& peer = peers_[rank];
        const bool has_spoken = peer.heard.erase(peer.sequence) != 0;
        if ((leads() || error_) && (is_partner(rank) || has_spoken)) send(rank, stage);
    }
}

}  // namespace comm
