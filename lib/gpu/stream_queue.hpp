#pragma once

#include <deque>
#include <mutex>

#include "lib/call/call.hpp"
#include "lib/collective/executor.hpp"
#include "lib/gpu/tiers.hpp"

namespace comm {

// Orders a communicator's calls on streams. The calls of one group share a ride (see device/ring.hpp): they begin when
// its kernel has started, and its kernel ends when they are done and the GPU has done all that they asked of it.
class StreamQueue {
public:
    StreamQueue(const CommInfo& info, std::unique_ptr<gpu::Pipeline> pipeline, Tiers tiers);

    // For callers' threads, which hold `booking` from taking a number until its kernel is queued.
    [[nodiscard]] std::mutex& booking() { return booking_; }
    [[nodiscard]] uint64_t book() { return pipeline_->book(); }
    [[nodiscard]] gpu::Workspace& workspace() const { return pipeline_->workspace(); }
    [[nodiscard]] const Tiers& tiers() const { return tiers_; }

    // The rest is for the driver. Every call passes through here, so that all begin in the order of submission.
    void queue(Call& call) { queued_.push_back(&call); }
    // The next call, if it may begin.
    Call* admit();
    // Takes the calls of the ride out of `completed`, to put them back when it ends.
    void keep(std::vector<Call*>& completed);
    // Does what can be done now, and says whether anything moved.
    bool advance(std::vector<Call*>& completed);
    // Releases the streams for good. Hands back every call that only it knows of.
    void abandon(std::vector<Call*>& begun, std::vector<Call*>& unbegun);

    [[nodiscard]] gpu::WorkQueue& mover() const { return pipeline_->mover(); }
    gpu::ProxyLink& over(Link& link, Lane lane, int peer);

    [[nodiscard]] bool busy() const { return aboard_ > 0 || !queued_.empty(); }
    void blockers(std::vector<Blocker>& blockers) const;
    // Throws if a wait that has lasted `timeout` is for the GPU.
    void check_late(Duration timeout, bool waits_for_peers) const;
    // A GPU cannot wake a thread, so a wait that began at `since` looks again then.
    [[nodiscard]] static Time next_look(Time since);

private:
    const CommInfo& info_;
    std::unique_ptr<gpu::Pipeline> pipeline_;
    Tiers tiers_;
    std::mutex booking_;

    std::deque<Call*> queued_;
    uint64_t ride_ = 0;
    size_t aboard_ = 0;
    std::vector<Call*> finished_;  // of those aboard
    std::vector<bool> logged_;
};

}  // namespace comm
