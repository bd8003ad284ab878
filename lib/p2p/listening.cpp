// Open receives. They make no link, since a sender does that, and listen on those that exist.
#include "lib/p2p/p2p_engine.hpp"

namespace comm {

// Says whether the action ran to its end.
template <class Action>
bool P2pEngine::Peer::unless_gone(Action action) {
    try {
        action();
        return true;
    } catch (const Error& error) {
        if (error.status() != COMM_ERR_PEER_LOST || queue.busy()) throw;
        return false;
    }
}

// Messages may be left to read, so only a poll decides that the peer is gone.
void P2pEngine::Peer::arm(Interest interest, Poller& poller) {
    unless_gone([&] { link->arm(interest, poller); });
}

void P2pEngine::Peer::disarm() {
    unless_gone([&] { link->disarm(); });
}

// It takes the message that came first, so that no sender is starved.
void P2pEngine::post_from_any(Task& task) {
    std::optional<std::pair<uint64_t, int>> first;
    for (const auto& [rank, peer] : peers_) {
        const std::optional<uint64_t> arrival = peer.queue.arrival_of(task.call.tag);
        if (arrival && (!first || *arrival < first->first)) first = {*arrival, rank};
    }
    if (first) return post_to(first->second, task);
    open_.from_any.push(task.call.tag, {&task, ++open_.events});
    open_.tasks.push_back(task);
}

void P2pEngine::find_new_links() {
    for (int rank = 0; rank < control_.info().size(); ++rank) {
        Link* const link = control_.existing_link(Lane::messages, rank);
        if (link != nullptr && !peers_.contains(rank)) peer_of(rank);
    }
}

// Gives a turn to the queues that are not busy. One that matches a receive becomes so.
bool P2pEngine::listen(std::vector<Task*>& completed) {
    const bool to_all = !open_.from_any.empty();
    if (to_all) find_new_links();
    bool moved = false;
    for (auto& entry : peers_) {
        const int rank = entry.first;
        Peer& peer = entry.second;
        if (peer.link == nullptr)
            peer.link = rank == control_.info().rank ? link_to(rank) : control_.existing_link(Lane::messages, rank);
        if (peer.link == nullptr || peer.gone || peer.queue.busy() || !(to_all || peer.queue.listening())) continue;
        blaming(rank, [&] {
            peer.gone = !peer.unless_gone([&] {
                if (!peer.queue.advance(*peer.link, completed, true)) return;
                note_motion(rank);
                moved = true;
            });
        });
        if (peer.queue.busy()) busy_.push_back({rank, &peer.queue, {}});
    }
    return moved;
}

void P2pEngine::listeners(std::vector<Blocker>& blockers) {
    if (!listening()) return;
    for (auto& [rank, peer] : peers_) {
        if (peer.link != nullptr && !peer.gone && !peer.queue.busy() && peer.queue.listening())
            blockers.push_back({rank, &peer, peer.queue.interest()});
    }
}

void P2pEngine::note_motion(int peer) {
    for (const int source : {peer, COMM_ANY_SOURCE}) {
        if (const auto found = awaited_.find(source); found != awaited_.end()) found->second.motion.note();
    }
}

bool P2pEngine::survey(Time now, const std::function<bool(const Task& task, Time since)>& awaited) {
    std::map<int, Awaited> found;
    size_t kept = 0;
    for (const Task* task = open_.tasks.oldest(); task != nullptr; task = task->newer) {
        const int source = task->call.signature.root;
        if (found.contains(source)) continue;
        const auto before = awaited_.find(source);
        Motion motion = before == awaited_.end() ? Motion() : before->second.motion;
        const Time since = motion.last(now);
        if (task->call.has_flag(COMM_RECV_STANDING) && !awaited(*task, since)) continue;
        found.emplace(source, Awaited{motion, activity_of(task->call)});
        if (before != awaited_.end()) ++kept;
    }
    const bool changed = kept != found.size() || kept != awaited_.size();
    awaited_ = std::move(found);
    return changed;
}

// The first two ranks that could still send, or else one that has left. A lone rank has only itself.
std::vector<int> P2pEngine::possible_senders() const {
    const CommInfo& info = control_.info();
    std::vector<int> senders;
    for (int distance = 1; distance < info.size() && senders.size() < 2; ++distance) {
        const int peer = (info.rank + distance) % info.size();
        if (!control_.has_left(peer)) senders.push_back(peer);
    }
    if (senders.empty()) senders.push_back((info.rank + 1) % info.size());
    return senders;
}

// A receive from any source counts as a wait for one rank that could end it, since asking all would dial all.
void P2pEngine::open_stalls(Time now, std::vector<Stall>& stalls) {
    for (auto& [source, awaited] : awaited_) {
        const int peer = source == COMM_ANY_SOURCE ? possible_senders().front() : source;
        Stall stall{awaited.motion.last(now), {peer}, awaited.activity, false};
        const auto same = std::ranges::find_if(
            stalls, [&](const Stall& other) { return !other.in_collective && other.peers == stall.peers; });
        if (same == stalls.end()) {
            stalls.push_back(std::move(stall));
        } else if (stall.since < same->since) {
            *same = std::move(stall);
        }
    }
}

void P2pEngine::cancel_standing(std::vector<Task*>& tasks) {
    const auto cancelled = [&](const Posted& posted) {
        Task& task = *posted.task;
        if (!task.call.has_flag(COMM_RECV_STANDING) || !task.request) return false;
        tasks.push_back(&task);
        open_.tasks.erase(task);
        return true;
    };
    open_.from_any.erase_if(cancelled);
    for (auto& [rank, peer] : peers_) peer.queue.forget_standing(cancelled);
    if (!listening()) awaited_.clear();
}

}  // namespace comm
