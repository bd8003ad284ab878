#include "lib/core/rides.hpp"

namespace comm {

using namespace std::chrono_literals;

Rides::Rides(const Team& team, std::unique_ptr<device::Pipeline> pipeline, Tiers tiers)
    : team_(team), pipeline_(std::move(pipeline)), tiers_(std::move(tiers)), logged_(team.members.size()) {}

// A ride's calls are submitted together, so all are aboard before any has finished.
Call* Rides::admit() {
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

void Rides::keep(std::vector<Call*>& completed) {
    std::erase_if(completed, [this](Call* call) {
        if (call->ride != 0) finished_.push_back(call);
        return call->ride != 0;
    });
}

bool Rides::advance(std::vector<Call*>& completed) {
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

void Rides::abandon(std::vector<Call*>& begun, std::vector<Call*>& unbegun) {
    mover().abort();
    begun.insert(begun.end(), finished_.begin(), finished_.end());
    unbegun.insert(unbegun.end(), queued_.rbegin(), queued_.rend());
    finished_.clear();
    queued_.clear();
    aboard_ = 0;
}

device::GpuLink& Rides::over(Link& link, Lane lane, int peer) {
    if (team_.log.shows(LogLevel::info) && peer != team_.rank && !logged_[static_cast<size_t>(peer)]) {
        logged_[static_cast<size_t>(peer)] = true;
        const auto [name, reason] = tiers_.to(peer);
        team_.log(LogLevel::info, "GPU buffers take the {} tier to {}{}{}", name, team_.describe(peer),
                  reason.empty() ? "" : "; ", reason);
    }
    return pipeline_->over(link, peer, static_cast<size_t>(lane));
}

void Rides::blockers(std::vector<Blocker>& blockers) const {
    for (const auto& [peer, link] : pipeline_->used()) {
        if (!link->idle()) blockers.push_back({peer, link, {.departure = true}});
    }
}

void Rides::check_late(Duration timeout, bool waits_for_peers) const {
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

Time Rides::next_look(Time since) {
    const Time now = Clock::now();
    return now + std::clamp<Duration>((now - since) / 64, 10us, 1ms);
}

}  // namespace comm
