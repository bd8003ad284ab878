#pragma once

#include <deque>
#include <mutex>

#include "lib/call/call.hpp"
#include "lib/gpu/tiers.hpp"

namespace comm::gpu {

// Orders a communicator's tasks on CUDA streams. The tasks of one group share a kernel launch: they begin when the
// kernel has started, and it ends when they are done and the GPU has done all that they asked of it.
class StreamQueue {
public:
    StreamQueue(const CommInfo& info, std::unique_ptr<Proxy> proxy, Tiers tiers);

    // For callers' threads, which hold `launch_mutex` from numbering a launch until its kernel is queued.
    [[nodiscard]] std::mutex& launch_mutex() { return launch_mutex_; }
    [[nodiscard]] Proxy& proxy() const { return *proxy_; }
    [[nodiscard]] Workspace& workspace() const { return proxy_->workspace(); }
    [[nodiscard]] const Tiers& tiers() const { return tiers_; }
    // Finds out whether the call is ordered on its stream, refuses what cannot work, and says whether it is the GPU's.
    bool place(Call& call) const;

    // The rest is for the driver. Every task passes through here, so that all begin in the order of submission.
    void queue(Task& task) { queued_.push_back(&task); }
    // The next task, if it may begin.
    Task* admit();
    // Takes the tasks of the running launch out of `completed`, to put them back when it ends.
    void keep(std::vector<Task*>& completed);
    // Does what can be done now, and says whether anything moved.
    bool advance(std::vector<Task*>& completed);
    // Releases the streams for good. Hands back every task that only it knows of.
    void abandon(std::vector<Task*>& begun, std::vector<Task*>& unbegun);

    [[nodiscard]] bool busy() const { return admitted_ > 0 || !queued_.empty(); }
    void blockers(std::vector<Blocker>& blockers) const;
    // Throws if a wait that has lasted `timeout` is for the GPU.
    void check_late(Duration timeout, bool waits_for_peers) const;
    // A GPU cannot wake a thread, so a wait that began at `since` looks again then.
    [[nodiscard]] static Time next_look(Time since);

private:
    [[nodiscard]] WorkQueue& work_queue() const { return proxy_->work_queue(); }

    std::unique_ptr<Proxy> proxy_;
    Tiers tiers_;
    std::mutex launch_mutex_;

    std::deque<Task*> queued_;
    uint64_t launch_ = 0;
    size_t admitted_ = 0;          // to that launch
    std::vector<Task*> finished_;  // of those
};

}  // namespace comm::gpu
