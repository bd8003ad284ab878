#include "lib/p2p/p2p_engine.hpp"

namespace comm {

void P2pEngine::post(Task& task) {
    const int peer = task.call.signature.root;
    peer == COMM_ANY_SOURCE ? post_from_any(task) : post_to(peer, task);
}

void P2pEngine::post_to(int peer, Task& task) {
    MatchQueue& queue = peer_of(peer).queue;
    if (!queue.busy()) busy_.push_back({peer, &queue, {}});
    queue.post(task);
    if (!queue.busy()) busy_.pop_back();  // for a standing receive
}

Link* P2pEngine::link_to(int peer) {
    if (peer != control_.info().rank) return control_.link(Lane::messages, peer);
    return loopback_ ? &*loopback_ : &loopback_.emplace();
}

bool P2pEngine::advance(std::vector<Task*>& completed) {
    bool moved = false;
    for (Busy& entry : busy_) {
        blaming(entry.peer, [&] {
            Link* const link = link_to(entry.peer);
            if (link == nullptr || !entry.queue->advance(*link, completed)) return;
            entry.motion.note();
            if (!awaited_.empty()) note_motion(entry.peer);
            moved = true;
        });
    }
    std::erase_if(busy_, [](const Busy& entry) { return !entry.queue->busy(); });
    if (listening()) moved |= listen(completed);
    if (!listening() && !awaited_.empty()) awaited_.clear();
    return moved;
}

void P2pEngine::pending(int peer, std::vector<Task*>& tasks) const {
    if (const auto found = peers_.find(peer); found != peers_.end()) {
        for (Task* task = found->second.queue.pending().oldest(); task != nullptr; task = task->newer)
            tasks.push_back(task);
    }
    const bool only_sender = !open_.from_any.empty() && possible_senders() == std::vector{peer};
    for (Task* task = open_.tasks.oldest(); task != nullptr; task = task->newer) {
        const int source = task->call.signature.root;
        if (source == peer || (source == COMM_ANY_SOURCE && only_sender)) tasks.push_back(task);
    }
}

void P2pEngine::abandon(std::vector<Task*>& tasks) {
    const auto append = [&](const TaskList& list) {
        for (Task* task = list.oldest(); task != nullptr; task = task->newer) tasks.push_back(task);
    };
    for (const auto& [rank, peer] : peers_) append(peer.queue.pending());
    append(open_.tasks);
    busy_.clear();
    peers_.clear();
    awaited_.clear();
    open_ = {};
}

void P2pEngine::blockers(std::vector<Blocker>& blockers) {
    for (const auto& [peer, queue, motion] : busy_) blockers.push_back({peer, link_to(peer), queue->interest()});
}

Time P2pEngine::last_move(Time now) {
    Time oldest = now;
    for (Busy& entry : busy_) oldest = std::min(oldest, entry.motion.last(now));
    for (auto& [source, awaited] : awaited_) oldest = std::min(oldest, awaited.motion.last(now));
    return oldest;
}

std::string P2pEngine::activity_of(const Call& call) {
    return fmt::format("{} with tag {}", describe(call.signature), call.tag);
}

void P2pEngine::stalls(Time now, std::vector<Stall>& stalls) {
    for (auto& [peer, queue, motion] : busy_)
        stalls.push_back({motion.last(now), {peer}, activity_of(queue->pending().oldest()->call), false});
    open_stalls(now, stalls);
}

}  // namespace comm
