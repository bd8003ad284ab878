// The engine's part in calls that are ordered on CUDA streams.
#include "lib/communicator/engine.hpp"

namespace comm {

std::unique_ptr<gpu::StreamQueue> Engine::make_stream_queue(const Settings& settings, std::unique_ptr<gpu::Proxy> proxy,
                                                            gpu::Tiers tiers) {
    auto queue = std::make_unique<gpu::StreamQueue>(control_, settings, p2p_, collectives_.plans(), std::move(proxy),
                                                    std::move(tiers));
    control_.count_traffic("ipc", [&lanes = *queue, size = control_.info().size()] {
        ByteCounts traffic;
        for (int peer = 0; peer < size; ++peer) {
            if (const Counters* const counters = lanes.counters_of(peer)) traffic.add(*counters);
        }
        return traffic;
    });
    collectives_.attach(queue->collectives());
    stream_queue_ = queue.get();
    return queue;
}

// For tasks in host memory. They must reach the driver in the order in which the launcher has counted them.
std::unique_lock<std::mutex> Engine::take_place_among_launches(std::span<Task* const> tasks) noexcept {
    std::unique_lock lock(stream_queue_->launcher().mutex());
    try {
        if (!control_.broken()) stream_queue_->launcher().note(tasks);
    } catch (...) {
        if (!if_memory_allows([this] { diagnose_current_failure(); })) control_.fail(Error::out_of_memory());
    }
    return lock;
}

// Posts the tasks that their streams have reached, and says whether anything moved.
bool Engine::admit() {
    for (; !collected_.empty(); collected_.pop_back()) stream_queue_->queue(*collected_.back());
    bool moved = stream_queue_->begin_launch([this](size_t tasks) { make_room(tasks); });
    for (; Task* const task = stream_queue_->admit(); moved = true) {
        if (post(*task)) completed_.push_back(task);
    }
    return moved;
}

// Their callers may have used the results, so a failure must not count them as lost.
void Engine::finish_ended_launches() {
    while (stream_queue_->lags() && advance()) {
    }
}

// The control plane logs every cause but an abort, of which a program that never asks must hear too.
void Engine::abandon_launches() noexcept {
    const bool any = stream_queue_->holds_streams() || stream_queue_->launcher().has_graphs();
    stream_queue_->abandon(completed_, collected_);
    if (!any || *failure_reported_ || control_.cause().status() != COMM_ERR_ABORTED) return;
    if_memory_allows([this] {
        control_.info().log(LogLevel::warn, "{}. The calls on this rank's streams fail", control_.cause().what());
    });
}

void Engine::catch_up() const {
    if (stream_queue_ == nullptr) return;
    const gpu::Monitor& monitor = stream_queue_->monitor();
    const uint64_t ended = monitor.ended_launches();
    const Time deadline = Clock::now() + 1s;  // the driver may be held up by an earlier call in host memory
    while (monitor.retired_launches() < ended && !idle() && !control_.broken() && Clock::now() < deadline)
        std::this_thread::sleep_for(20us);
}

}  // namespace comm
