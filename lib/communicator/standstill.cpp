// Tells the deadlock detector what a communicator's calls wait for, and who waits for them.
#include "lib/communicator/engine.hpp"

namespace comm {
namespace {

bool needs_every_rank(const Signature& signature) {
    using enum CallKind;
    const CallKind kind = signature.kind;
    const bool even = kind == allreduce || kind == reduce_scatter || kind == allgather || kind == alltoall;
    return kind == barrier || kind == split || (even && signature.count > 0);
}

}  // namespace

Attention Engine::attention_to(const Task& task, Time now) const {
    if (!task.request || quiescing_) return Attention::blocked;
    return std::max({task.request->attention(now), task.call.on_stream ? Attention::limited : Attention::none,
                     task.request.get() == callers_request_ ? callers_attention_ : Attention::none});
}

Standstill Engine::standstill(std::span<const Stall> stalls, Time polled) {
    std::vector<Blocker> of_collective;
    std::vector<Blocker> of_messages;
    if (collectives_.busy()) collectives_.blockers(of_collective);
    p2p_.blockers(of_messages);
    std::set<int> sent_to;
    for (const Blocker& blocker : of_messages) {
        if (blocker.interest.departure) sent_to.insert(blocker.peer);
    }

    Standstill standstill{{}, polled, of_any_.last(polled), on_streams()};
    for (const Stall& stall : stalls) {
        std::vector<Task*> tasks;
        stall.in_collective ? collectives_.pending(tasks) : p2p_.pending(stall.peers.front(), tasks);
        if (tasks.empty()) continue;
        const auto attention = [&](const Task* task) { return attention_to(*task, polled); };
        const Task* const awaited = *std::ranges::max_element(tasks, {}, attention);
        const std::set<int> peers(stall.peers.begin(), stall.peers.end());
        Wait wait{{}, stall.since, {peers.begin(), peers.end()}, stall.activity, attention(awaited)};
        if (stall.in_collective) {
            const Record call = recorder_.latest();
            const auto sends = [](const Blocker& blocker) { return blocker.interest.departure; };
            wait.need = {Lane::collectives, call.number, needs_every_rank(call.signature),
                         std::ranges::any_of(of_collective, sends)};
        } else {
            wait.need = {.lane = Lane::messages, .sending = sent_to.contains(stall.peers.front())};
            wait.activity = P2pEngine::activity_of(awaited->call);
        }
        standstill.waits.push_back(std::move(wait));
    }
    return standstill;
}

}  // namespace comm
