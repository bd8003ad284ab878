#include "lib/core/post_office.hpp"

namespace comm {

void PostOffice::post(Call& call) {
    const int peer = call.signature.root;
    Mailbox& mailbox = mailboxes_[peer];
    if (!mailbox.busy()) busy_.emplace_back(peer, &mailbox);
    mailbox.post(call);
}

Link* PostOffice::link_to(int peer) {
    if (peer != control_.team().rank) return control_.link(Lane::messages, peer);
    return loopback_ ? &*loopback_ : &loopback_.emplace();
}

bool PostOffice::advance(std::vector<Call*>& completed) {
    bool moved = false;
    for (const auto& [peer, mailbox] : busy_) {
        try {
            if (Link* const link = link_to(peer)) moved |= mailbox->advance(*link, completed);
        } catch (const Error& error) {
            throw LinkFailure{peer, error};
        }
    }
    std::erase_if(busy_, [](const auto& entry) { return !entry.second->busy(); });
    return moved;
}

void PostOffice::abandon(std::vector<Call*>& calls) {
    for (const auto& [peer, mailbox] : busy_)
        calls.insert(calls.end(), mailbox->pending().begin(), mailbox->pending().end());
    busy_.clear();
    mailboxes_.clear();
}

void PostOffice::blockers(std::vector<Blocker>& blockers) {
    for (const auto& [peer, mailbox] : busy_) blockers.push_back({peer, link_to(peer), mailbox->interest()});
}

std::string PostOffice::activity() const {
    const Call& call = *busy_.front().second->pending().front();
    return fmt::format("{} with tag {}", describe(call.signature), call.tag);
}

}  // namespace comm
