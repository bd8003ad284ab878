#include "lib/gpu/message_router.hpp"

namespace comm::gpu {
namespace {

// After which a send stops waiting for its receiver's kernel, where the host could do better.
constexpr Duration patience = 1ms;

}  // namespace

void MessageRouter::begin_launch() {
    for (Sequence& sequence : sequences_) sequence.staged = false;
    has_staged_ = false;
}

void MessageRouter::post(Task& task) {
    const std::optional<uint32_t> number = sequence_of(task.call, places_);
    if (!number) return post_to_host(task, number);
    waiting_[*number].tasks.push_back(&task);
}

void MessageRouter::post_to_host(Task& task, std::optional<uint32_t> number) {
    StatusPage::Status& status = proxy_.workspace()->status_page->own();
    if (const std::optional<uint32_t> counter = receive_counter_of(task.call, places_)) ++status.receives[*counter];
    if (number) status.staged[*number].store(sequences_[*number].count, std::memory_order_release);
    p2p_.post(task);
}

bool MessageRouter::advance(std::vector<Task*>& completed) {
    bool moved = false;
    for (auto& [number, waiting] : waiting_) {
        for (; !waiting.tasks.empty(); waiting.tasks.pop_front()) {
            Task& task = *waiting.tasks.front();
            const Way way = way_of(number, task);
            if (way == Way::unknown) break;
            ++sequences_[number].count;
            waiting.since.reset();
            moved = true;
            task.by_lanes = way == Way::lanes;
            task.by_lanes ? completed.push_back(&task) : post_to_host(task, number);
        }
        if (!waiting.tasks.empty()) prompt(number, waiting);
    }
    std::erase_if(waiting_, [](const auto& entry) { return entry.second.tasks.empty(); });
    return moved;
}

// Of the first that waits in its sequence.
MessageRouter::Way MessageRouter::way_of(uint32_t number, const Task& task) {
    Sequence& sequence = sequences_[number];
    if (!task.call.on_gpu) sequence.staged |= task.call.on_stream;
    if (!task.call.on_gpu || sequence.staged) return Way::host;
    const Monitor& monitor = proxy_.monitor();
    const uint64_t verdict = monitor.verdict(number);
    if (verdict == kernel::Verdict::of(sequence.count + 1, true)) {
        sequence.staged = has_staged_ = true;
        return Way::host;
    }
    return kernel::Verdict::call(verdict) > sequence.count || monitor.has_succeeded() ? Way::lanes : Way::unknown;
}

// Tells lane 0 if it waits in vain. That is certain if the other end has gone through its host. A send may also have
// to pass a receive with another tag that waits there, or be short enough to go ahead of its receive.
void MessageRouter::prompt(uint32_t number, Waiting& waiting) {
    const Monitor& monitor = proxy_.monitor();
    const uint32_t place = kernel::place_of(number);
    const bool receiving = kernel::is_receiving(number);
    const StatusPage::Status& theirs = proxy_.workspace()->status_page->of(place);
    const uint64_t count = sequences_[number].count + 1;
    bool staged = theirs.staged[kernel::sequence_of(places_.own, !receiving)].load(std::memory_order_acquire) >= count;
    if (!staged && !receiving && (monitor.awaited(kernel::for_send) >> place & 1) != 0) {
        const bool may_pass = theirs.receives[places_.own] + theirs.receives[kernel::most_places] > 0;
        const bool may_go_ahead = waiting.tasks.front()->call.input.size() <= MatchQueue::largest_eager &&
                                  monitor.awaited(kernel::for_receive) == 0;
        if (!may_pass && !may_go_ahead) waiting.since.reset();
        if (!waiting.since) waiting.since = Clock::now();
        staged = Clock::now() - *waiting.since >= patience && (may_pass || may_go_ahead);
    }
    if (staged) tell(monitor.pinned().staged_messages[number], count);
}

void MessageRouter::finish(const Task& task) {
    const Call& call = task.call;
    if (task.by_lanes) {
        Counters& counters = counters_[places_.of(call.signature.root).value_or(0)];
        counters.sent.add(call.input.size());
        counters.copied.add(call.input.size());
        counters.received.add(call.output.size());
        counters.messages.add(call.signature.kind == CallKind::send ? 1 : 0);
    } else if (const std::optional<uint32_t> counter = receive_counter_of(call, places_)) {
        --proxy_.workspace()->status_page->own().receives[*counter];
        if (!call.on_stream) --std::atomic_ref(proxy_.monitor().pinned().host_receives[*counter]);
    }
}

// One that the match queues threw for is still here, and may be there too.
void MessageRouter::abandon(std::vector<Task*>& tasks) {
    for (const auto& [number, waiting] : waiting_) {
        for (Task* const task : waiting.tasks) {
            if (task != waiting.tasks.front() || std::ranges::count(tasks, task) == 0) tasks.push_back(task);
        }
    }
    waiting_.clear();
}

void MessageRouter::stalls(Time since, std::vector<Stall>& stalls) const {
    for (const bool receiving : {false, true}) {
        for_each_place(proxy_.monitor().awaited(receiving ? kernel::for_receive : kernel::for_send),
                       [&](uint32_t place) {
                           const auto found = waiting_.find(kernel::sequence_of(place, receiving));
                           std::string activity = receiving ? "a receive on the GPU" : "a send on the GPU";
                           if (found != waiting_.end() && !found->second.tasks.empty())
                               activity = P2pEngine::activity_of(found->second.tasks.front()->call);
                           stalls.push_back({since, {places_.ranks.at(place)}, std::move(activity), false});
                       });
    }
}

}  // namespace comm::gpu
