#pragma once

#include <deque>

#include "lib/call/request.hpp"
#include "lib/gpu/collective_proxy.hpp"
#include "lib/gpu/kernel_stopper.hpp"
#include "lib/gpu/launcher.hpp"
#include "lib/gpu/message_router.hpp"
#include "lib/gpu/tiers.hpp"

namespace comm::gpu {

// Follows a communicator's kernels for the thread that runs calls, one launch after another. A launch's tasks begin
// once its stream has reached it, and those on the stream end with it. Kernels that need nothing of the host do not
// wait for this, and may be far ahead.
class StreamQueue {
public:
    StreamQueue(Control& control, const Settings& settings, P2pEngine& p2p, const PlanCache& plans,
                std::unique_ptr<Proxy> proxy, Tiers tiers);
    StreamQueue(const StreamQueue&) = delete;
    ~StreamQueue();

    // For any thread.
    [[nodiscard]] Launcher& launcher() { return launcher_; }
    [[nodiscard]] Workspace& workspace() const { return launcher_.workspace(); }
    [[nodiscard]] const Tiers& tiers() const { return tiers_; }
    [[nodiscard]] const std::shared_ptr<KernelStopper>& stopper() const { return stopper_; }
    // Null for a peer that shares no arena with this rank.
    [[nodiscard]] const Counters* counters_of(int peer) const;
    [[nodiscard]] const Monitor& monitor() const { return proxy_->monitor(); }
    // A graph may be replayed at any time, so it keeps the queue busy unless it is ignored.
    void ignore_graphs(bool ignore) { ignoring_graphs_ += ignore ? 1 : -1; }

    // The rest is for the driver. Every task passes through here, so that all begin in the order that kernels count.
    void queue(Task& task) { queued_.push_back(&task); }
    // Takes up the next launch, if its stream has reached it. Before it makes tasks for a replay, it tells `make_room`
    // how many. Says whether it has, or has begun to wait for one.
    bool begin_launch(const std::function<void(size_t tasks)>& make_room);
    // The next task, if it may begin.
    Task* admit();
    [[nodiscard]] Offload& collectives() { return collectives_; }
    void post_message(Task& task) { messages_.post(task); }
    // Takes the tasks that end with the launch out of `completed`, to put them back then.
    void keep(std::vector<Task*>& completed);
    // Does what can be done now, and says whether anything moved.
    bool advance(std::vector<Task*>& completed);
    // Gives up all launches, present and future. Hands back every task that only it knows of.
    void abandon(std::vector<Task*>& begun, std::vector<Task*>& unbegun);

    [[nodiscard]] bool busy() const;
    [[nodiscard]] bool holds_streams() const { return launch_ || !launches_.empty() || launcher_.has_launches(); }
    // On a caller's thread, after a failure: whether a kernel has failed, or is yet to. A replay has no task to say so.
    [[nodiscard]] bool fails_kernels() const { return !workspace().at_rest() || monitor().has_failed(); }
    // Whether a kernel has succeeded whose tasks have not ended yet.
    [[nodiscard]] bool lags() const { return !abandoned_ && monitor().has_succeeded(); }
    // For the frames that network cards still read.
    void blockers(std::vector<Blocker>& blockers) const;
    // Appends the waits of the lanes' messages.
    void stalls(Time since, std::vector<Stall>& stalls) const;
    // Throws if a wait that has lasted `timeout` is for the GPU.
    void check_late(Duration timeout, bool waits_for_peers) const;
    // A GPU cannot wake a thread, so one that has seen nothing move for `idle` sleeps only this long.
    [[nodiscard]] Duration longest_sleep(Duration idle) const;

private:
    [[nodiscard]] WorkQueue& work_queue() const { return proxy_->work_queue(); }
    [[nodiscard]] bool has_admitted_all() const { return replayed_.empty() && admitted_ >= launch_->end; }
    [[nodiscard]] bool is_needed_soon() const;
    bool close_messages();
    void log_tiers() const;

    Control& control_;
    std::unique_ptr<Proxy> proxy_;
    Tiers tiers_;
    ArenaCounters counters_;
    Launcher launcher_;
    CollectiveProxy collectives_;
    MessageRouter messages_;
    std::shared_ptr<KernelStopper> stopper_;
    std::atomic<int> ignoring_graphs_{0};

    std::deque<Task*> queued_;
    uint64_t admitted_ = 0;                         // of those, ever
    std::deque<std::shared_ptr<Launch>> launches_;  // that are queued, and not from graphs
    size_t launches_with_proxy_ = 0;                // among those
    bool abandoned_ = false;

    std::shared_ptr<Launch> launch_;   // null between two
    std::span<Task* const> replayed_;  // its tasks that have yet to begin, if it is from a graph
    size_t on_stream_ = 0;             // its tasks that have begun there
    size_t open_messages_ = 0;         // the unfinished ones among those
    std::vector<Task*> finished_;
    uint64_t moves_ = 0;
    bool closed_ = false;
};

}  // namespace comm::gpu
