#include "lib/job/link_attempt.hpp"

#include <algorithm>

#include "lib/base/hash.hpp"

namespace comm {

void LinkAttempt::send(LinkSetup::Stage stage, Message detail) const {
    info_.send(goal_.peer, LinkSetup{goal_.lane, goal_.epoch, index_, stage, std::move(detail)});
}

template <class Action>
void LinkAttempt::try_stage(Action action) {
    try {
        action();
    } catch (const Error& error) {
        // The end that finds an attempt hopeless is the one that fails, and that a shrink goes on without.
        starved_ = error.is_shortage() && goal_.purpose == Pairing::Purpose::first &&
                   size_t{index_} + 1 == goal_.transports.size();
        if (!starved_) send(LinkSetup::Stage::failed, Writer().put_text(error.what()).message());
        give_up(info_.rank, error.what());
    }
}

void LinkAttempt::give_up(int failed_on, std::string_view reason) {
    reasons_ += fmt::format("; {} failed on {}: {}", transport().name(), info_.mention(failed_on), reason);
    ++index_;
    link_.reset();
    handshake_.reset();
    proving_since_.reset();
    overdue_ = overdue_at_peer_ = proven_by_peer_ = false;
}

void LinkAttempt::on_setup(const LinkSetup& setup) {
    using enum LinkSetup::Stage;
    prepare();
    given_up_by_peer_ |= setup.stage == failed && size_t{setup.transport} + 1 == goal_.transports.size();
    if (!handshake_ || setup.transport != index_) return;  // it has failed here
    if (setup.stage == prepared) {
        try_stage([&] {
            handshake_->connect(setup.detail);
            send(connected);
        });
    }
    if (setup.stage == connected || (setup.stage == proven && proving_since_)) proving_since_ = Clock::now();
    if (setup.stage == overdue) overdue_at_peer_ = true;
    if (setup.stage == proven) proven_by_peer_ = true;
    if (setup.stage == failed) give_up(goal_.peer, Reader(setup.detail).get_text());
}

Time LinkAttempt::advance() {
    prove();
    prepare();
    if (!proving_since_ || link_) return Time::max();
    const Time now = Clock::now();
    return now + std::clamp<Duration>((now - *proving_since_) / 8, 200us, 50ms);
}

// Leaves it with a handshake, on its present transport or a later one, unless all have failed.
void LinkAttempt::prepare() {
    while (!handshake_ && !exhausted()) {
        uint64_t secret = mix(mix(info_.job->peer_table().token, info_.id), goal_.epoch);
        for (const int part : {std::min(goal_.peer, info_.rank), std::max(goal_.peer, info_.rank),
                               static_cast<int>(goal_.lane), int{index_}}) {
            secret = mix(secret, static_cast<uint64_t>(part));
        }
        try_stage([&] {
            if (&transport() == goal_.shunned) throw Error(COMM_ERR_SYSTEM, "it connects, but then carries nothing");
            handshake_ = transport().prepare({.member = info_.member_of(goal_.peer),
                                              .leads = info_.rank < goal_.peer,
                                              .key = secret,
                                              .waker = &waker_,
                                              .purpose = goal_.purpose,
                                              .has_fallback = size_t{index_} + 1 < goal_.transports.size()});
            send(LinkSetup::Stage::prepared, handshake_->address());
        });
    }
}

// Only a peer that has been running can be blamed on the link. One that is stopped is for COMM_TIMEOUT to judge.
void LinkAttempt::prove() {
    if (!proving_since_ || link_) return;
    const Time deadline = *proving_since_ + handshake_->longest_proof();
    try_stage([&] {
        link_ = handshake_->prove();
        if (link_) return send(LinkSetup::Stage::proven);
        if (Clock::now() <= deadline) return;
        if (overdue_at_peer_ || proven_by_peer_) throw Error(COMM_ERR_TIMEOUT, "the first write did not get through");
        if (!std::exchange(overdue_, true)) send(LinkSetup::Stage::overdue);
    });
}

}  // namespace comm
