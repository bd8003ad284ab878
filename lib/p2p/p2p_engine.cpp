#include "lib/p2p/p2p_engine.hpp"

namespace comm {

void P2pEngine::post(Task& task) {
    const int peer = task.call.signature.root;
    MatchQueue& queue = queues_[peer];
    if (!queue.busy()) busy_.push_back({peer, &queue, {}});
    queue.post(task);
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
            moved = true;
        });
    }
    std::erase_if(busy_, [](const Busy& entry) { return !entry.queue->busy(); });
    return moved;
}

void P2pEngine::pending(int peer, std::vector<Task*>& tasks) const {
    const auto found = queues_.find(peer);
    if (found == queues_.end()) return;
    for (Task* task = found->second.pending().oldest(); task != nullptr; task = task->newer) tasks.push_back(task);
}

void P2pEngine::abandon(std::vector<Task*>& tasks) {
    for (const Busy& entry : busy_) pending(entry.peer, tasks);
    busy_.clear();
    queues_.clear();
}

void P2pEngine::blockers(std::vector<Blocker>& blockers) {
    for (const auto& [peer, queue, motion] : busy_) blockers.push_back({peer, link_to(peer), queue->interest()});
}

Time P2pEngine::last_move(Time now) {
    Time oldest = now;
    for (Busy& entry : busy_) oldest = std::min(oldest, entry.motion.last(now));
    return oldest;
}

void P2pEngine::stalls(Time now, std::vector<Stall>& stalls) {
    for (auto& [peer, queue, motion] : busy_) {
        const Call& call = queue->pending().oldest()->call;
        stalls.push_back(
            {motion.last(now), {peer}, fmt::format("{} with tag {}", describe(call.signature), call.tag), false});
    }
}

}  // namespace comm
