#include "lib/gpu/stream_queue.hpp"

namespace comm {

using namespace std::chrono_literals;

StreamQueue::StreamQueue(const CommInfo& info, std::unique_ptr<gpu::Pipeline> pipeline, Tiers tiers)
    : info_(info), pipeline_(std::move(pipeline)), tiers_(std::move(tiers)), logged_(info.members.size()) {}

// A ride's calls are submitted together, so all are aboard before any has finished.
Call* StreamQueue::admit() {
    if (queued_.empty()) return nullptr;
    Call* const call = queued_.front();
    if (call->ride != 0) {
        if (!mover().started(call->ride)) return nullptr;
        ride_ = call->ride;
        ++aboard_;
    }
    queued_.pop_front();
    return call;
}

void StreamQueue::keep(std::vector<Call*>& completed) {
    std::erase_if(completed, [this](Call* call) {
        if (call->ride != 0) finished_.push_back(call);
        return call->ride != 0;
    });
}

bool StreamQueue::advance(std::vector<Call*>& completed) {
    if (aboard_ == 0) return false;
    keep(completed);
    const bool moved = mover().advance();
    for (const auto& [peer, link] : pipeline_->used()) {
        try {
            link->reclaim();
        } catch (const Error& error) {
            throw LinkFailure{peer, error};
        }
    }
    if (finished_.size() < aboard_ || !pipeline_->rest()) return pipeline_->stirred() || moved;
    mover().release(ride_);
    completed.insert(completed.end(), finished_.begin(), finished_.end());
    finished_.clear();
    aboard_ = 0;
    return true;
}

void StreamQueue::abandon(std::vector<Call*>& begun, std::vector<Call*>& unbegun) {
    mover().abort();
    begun.insert(begun.end(), finished_.begin(), finished_.end());
    unbegun.insert(unbegun.end(), queued_.rbegin(), queued_.rend());
    finished_.clear();
    queued_.clear();
    aboard_ = 0;
}

gpu::ProxyLink& StreamQueue::over(Link& link, Lane lane, int peer) {
    if (info_.log.shows(LogLevel::info) && peer != info_.rank && !logged_[static_cast<size_t>(peer)]) {
        logged_[static_cast<size_t>(peer)] = true;
        const auto [name, reason] = tiers_.to(peer);
        info_.log(LogLevel::info, "GPU buffers take the {} tier to {}{}{}", name, info_.describe(peer),
                  reason.empty() ? "" : "; ", reason);
    }
    return pipeline_->over(link, peer, static_cast<size_t>(lane));
}

void StreamQueue::blockers(std::vector<Blocker>& blockers) const {
    for (const auto& [peer, link] : pipeline_->used()) {
        if (!link->idle()) blockers.push_back({peer, link, {.departure = true}});
    }
}

void StreamQueue::check_late(Duration timeout, bool waits_for_peers) const {
    if (!mover().idle()) {
        throw Error(COMM_ERR_TIMEOUT, "GPU {} has moved nothing for {:g} s: a kernel may have faulted",
                    workspace().ordinal(), to_seconds(timeout));
    }
    if (!waits_for_peers && !queued_.empty()) {
        throw Error(COMM_ERR_TIMEOUT,
                    "its stream has not reached {} in {:g} s: the work before it is stuck, or a kernel has faulted",
                    describe(queued_.front()->signature), to_seconds(timeout));
    }
}

Time StreamQueue::next_look(Time since) {
    const Time now = Clock::now();
    return now + std::clamp<Duration>((now - since) / 64, 10us, 1ms);
}

}  // namespace comm
