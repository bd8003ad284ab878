#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "lib/collective/plan_cache.hpp"
#include "lib/gpu/program_writer.hpp"
#include "lib/gpu/proxy.hpp"

namespace comm::gpu {

// One communicator's part of a kernel, as the host follows it.
struct Launch {
    std::shared_ptr<Workspace> workspace;
    ProgramHeap::Block memory{nullptr, {}};
    unsigned lanes = 1;
    bool needs_proxy = false;  // even if all goes well
    bool awaits_close = false;
    // Of the communicator's tasks in their order, those in [gate, end) begin once the stream has reached it.
    uint64_t gate = 0;
    uint64_t end = 0;
    // In a graph it has no tasks yet: each replay makes them of these.
    std::vector<std::shared_ptr<const Call>> calls{};
};

// The side of a communicator's GPU that callers' threads see: it plans calls, and turns groups into programs.
//
// The kernels, and the thread that runs calls, must count all calls in one order, those in host memory too. Without
// graphs that is the order of submission, and each program brings the kernel up to date. A replay is made behind the
// library's back, so while there are graphs even a call in host memory takes its place by a kernel, which does nothing.
class Launcher {
public:
    // What it has written for a group, until that is queued.
    struct Prepared {
        std::shared_ptr<Launch> launch;
        WrittenProgram program;
        std::shared_ptr<void> recording;

        [[nodiscard]] KernelRow row() const {
            return {launch->workspace.get(), program.bytes(), launch->lanes, &launch->memory, recording};
        }
    };

    Launcher(Proxy& proxy, const Places& places, const PlanCache& plans)
        : proxy_(proxy), places_(places), plans_(plans) {}

    [[nodiscard]] Workspace& workspace() const { return *proxy_.workspace(); }
    // Finds out whether the call is ordered on its stream and runs on the GPU, and refuses what cannot work.
    void place(Call& call);

    // The next five need it, from before they are called until the kernel is queued and the engine has the tasks.
    [[nodiscard]] std::mutex& mutex() { return mutex_; }
    Prepared prepare(std::span<Task* const> tasks);
    // Before `record`, since a graph cannot bring the kernel up to date. If it throws, the order of launches is lost.
    void mark_host_calls();
    Prepared record(std::span<const std::shared_ptr<const Call>> calls);
    // For tasks of which none is on a stream.
    void note(std::span<Task* const> tasks);
    // Lets the engine wait for the replays that have been launched so far.
    void mark_replays();

    // The rest is for the thread that runs calls. Appends the launches since it last asked.
    void take_launches(std::deque<std::shared_ptr<Launch>>& launches);
    [[nodiscard]] bool has_launches() const { return has_launches_; }
    [[nodiscard]] std::shared_ptr<Launch> recorded(uint32_t recording);
    [[nodiscard]] bool has_graphs() const { return graphs_ > 0; }
    [[nodiscard]] bool graphs_need_proxy() const { return graphs_with_proxy_ > 0; }
    // Forgets the graphs that had been destroyed when `idle`, which it calls, found that no replay is left to follow.
    void forget_destroyed_graphs(const std::function<bool()>& idle);

private:
    struct Recording {
        std::shared_ptr<Launch> launch;
        std::weak_ptr<void> graph;
    };
    using PlanKey = std::tuple<std::array<uint64_t, 2>, bool>;

    void plan(Call& call);
    Prepared written(std::span<const Call* const> calls, uint32_t recording);
    Prepared enlist(std::span<Task* const> tasks, size_t ungated);
    void launch_marker(std::span<Task* const> tasks);
    void count_host_receives(std::span<Task* const> tasks) const;

    Proxy& proxy_;
    const Places& places_;
    const PlanCache& plans_;

    std::mutex plans_mutex_;
    std::map<PlanKey, std::shared_ptr<DevicePlan>> device_plans_;

    std::mutex mutex_;
    Tallies unsent_{};  // of the host's calls since the last program
    uint64_t tasks_ = 0;
    uint64_t tasks_at_last_launch_ = 0;
    uint32_t recordings_made_ = 0;

    std::mutex handover_mutex_;
    std::vector<std::shared_ptr<Launch>> launches_;
    std::map<uint32_t, Recording> recordings_;
    std::atomic<bool> has_launches_{false};
    std::atomic<size_t> graphs_{0};
    std::atomic<size_t> graphs_with_proxy_{0};
    std::shared_ptr<std::atomic<bool>> graph_destroyed_ = std::make_shared<std::atomic<bool>>(false);
};

// Where a receive from that source is counted while it waits in the host's queues, if that concerns a kernel.
std::optional<uint32_t> receive_counter_of(const Call& call, const Places& places);

}  // namespace comm::gpu
