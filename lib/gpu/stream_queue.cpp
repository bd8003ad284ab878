#include "lib/gpu/stream_queue.hpp"

namespace comm::gpu {

StreamQueue::StreamQueue(const CommInfo& info, std::unique_ptr<Proxy> proxy, Tiers tiers)
    : proxy_(std::move(proxy)), tiers_(std::move(tiers)) {
    proxy_->on_first_use = [this, &info](int peer) {
        if (!info.log.shows(LogLevel::info) || peer == info.rank) return;
        const auto [name, reason] = tiers_.to(peer);
        info.log(LogLevel::info, "GPU buffers take the {} tier to {}{}{}", name, info.describe(peer),
                 reason.empty() ? "" : "; ", reason);
    };
}

bool StreamQueue::place(Call& call) const {
    std::vector<Residence> residences;
    const auto examine = [&](const std::byte* buffer, const char* name) {
        residences.push_back(workspace().residence(buffer, is_message(call.signature.kind) ? "buffer" : name));
    };
    if (!call.input.empty()) examine(call.input.data(), "send");
    if (!call.output.empty()) examine(call.output.data(), "recv");
    if (call.input_copy && call.input_copy->weight_at != nullptr) examine(call.input_copy->weight_at, "weight");
    const auto any = [&](Residence residence) { return std::ranges::count(residences, residence) > 0; };

    call.on_stream = call.stream != nullptr || any(Residence::gpu) || any(Residence::pinned);
    if (call.on_stream) workspace().check_stream(call.stream);
    if (!any(Residence::gpu)) return false;
    if (any(Residence::pageable)) {
        throw Error(COMM_ERR_ARGUMENT,
                    "one of the call's buffers is on the GPU, which cannot reach another: pin that, or move it there");
    }
    call.processor = proxy_.get();
    return true;
}

// A launch's tasks are submitted together, so all are admitted before any has finished.
Task* StreamQueue::admit() {
    if (queued_.empty()) return nullptr;
    Task* const task = queued_.front();
    if (task->launch != 0) {
        if (!work_queue().started(task->launch)) return nullptr;
        finished_.reserve(std::bit_ceil(admitted_ + 1));  // a failure must find room
        launch_ = task->launch;
        ++admitted_;
    }
    queued_.pop_front();
    return task;
}

void StreamQueue::keep(std::vector<Task*>& completed) {
    std::erase_if(completed, [this](Task* task) {
        if (task->launch != 0) finished_.push_back(task);
        return task->launch != 0;
    });
}

bool StreamQueue::advance(std::vector<Task*>& completed) {
    if (admitted_ == 0) return false;
    keep(completed);
    const bool moved = work_queue().advance();
    for (const Proxy::Used& used : proxy_->used()) blaming(used.peer, [&] { used.link->reclaim(); });
    if (finished_.size() < admitted_ || !proxy_->rest()) return proxy_->progressed() || moved;
    work_queue().release(launch_);
    completed.insert(completed.end(), finished_.begin(), finished_.end());
    finished_.clear();
    admitted_ = 0;
    return true;
}

void StreamQueue::abandon(std::vector<Task*>& begun, std::vector<Task*>& unbegun) {
    work_queue().abort();
    begun.insert(begun.end(), finished_.begin(), finished_.end());
    unbegun.insert(unbegun.end(), queued_.rbegin(), queued_.rend());
    finished_.clear();
    queued_.clear();
    admitted_ = 0;
}

void StreamQueue::blockers(std::vector<Blocker>& blockers) const {
    for (const auto& [peer, link] : proxy_->used()) {
        if (!link->idle()) blockers.push_back({peer, link, {.departure = true}});
    }
}

void StreamQueue::check_late(Duration timeout, bool waits_for_peers) const {
    if (!work_queue().idle()) {
        throw Error(COMM_ERR_TIMEOUT, "GPU {} has moved nothing for {:g} s: a kernel may have faulted",
                    workspace().ordinal(), to_seconds(timeout));
    }
    if (!waits_for_peers && !queued_.empty()) {
        throw Error(COMM_ERR_TIMEOUT,
                    "its stream has not reached {} in {:g} s: the work before it is stuck, or a kernel has faulted",
                    describe(queued_.front()->call.signature), to_seconds(timeout));
    }
}

Time StreamQueue::next_look(Time since) {
    const Time now = Clock::now();
    return now + std::clamp<Duration>((now - since) / 64, 10us, 1ms);
}

}  // namespace comm::gpu
