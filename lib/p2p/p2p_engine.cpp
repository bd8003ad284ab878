#include "lib/p2p/p2p_engine.hpp"

namespace comm {

void P2pEngine::post(Call& call) {
    const int peer = call.signature.root;
    MatchQueue& mailbox = mailboxes_[peer];
    if (!mailbox.busy()) busy_.push_back({peer, &mailbox, {}});
    mailbox.post(call);
}

Link* P2pEngine::link_to(int peer) {
    if (peer != control_.info().rank) return control_.link(Lane::messages, peer);
    return loopback_ ? &*loopback_ : &loopback_.emplace();
}

bool P2pEngine::advance(std::vector<Call*>& completed) {
    bool moved = false;
    for (auto& [peer, mailbox, motion] : busy_) {
        try {
            Link* const link = link_to(peer);
            if (link == nullptr || !mailbox->advance(*link, completed)) continue;
            motion.note();
            moved = true;
        } catch (const Error& error) {
            throw LinkFailure{peer, error};
        }
    }
    std::erase_if(busy_, [](const Busy& entry) { return !entry.mailbox->busy(); });
    return moved;
}

void P2pEngine::abandon(std::vector<Call*>& calls) {
    for (const auto& [peer, mailbox, motion] : busy_)
        calls.insert(calls.end(), mailbox->pending().begin(), mailbox->pending().end());
    busy_.clear();
    mailboxes_.clear();
}

void P2pEngine::blockers(std::vector<Blocker>& blockers) {
    for (const auto& [peer, mailbox, motion] : busy_) blockers.push_back({peer, link_to(peer), mailbox->interest()});
}

Time P2pEngine::last_move(Time now) {
    Time oldest = now;
    for (Busy& entry : busy_) oldest = std::min(oldest, entry.motion.last(now));
    return oldest;
}

void P2pEngine::stalls(Time now, std::vector<Stall>& stalls) {
    for (auto& [peer, mailbox, motion] : busy_) {
        const Call& call = *mailbox->pending().front();
        stalls.push_back(
            {motion.last(now), {peer}, fmt::format("{} with tag {}", describe(call.signature), call.tag), false});
    }
}

}  // namespace comm
