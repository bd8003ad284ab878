#pragma once

#include <deque>

#include "lib/collective/executor.hpp"
#include "lib/collective/input_copy.hpp"
#include "lib/collective/offload.hpp"
#include "lib/collective/plan_cache.hpp"
#include "lib/control/control.hpp"
#include "lib/segment/ring.hpp"
#include "lib/trace/timeline.hpp"

namespace comm {

// Runs a rank's collectives one after another, in the order of submission: records, plans and executes each.
class CollectiveQueue {
public:
    // `timeline` may be null.
    CollectiveQueue(Control& control, FlightRecorder& recorder, const Settings& settings, const Processor& host,
                    Timeline* timeline);

    // While it is idle: from now on the ranks of a host meet on its segment.
    void attach(segment::Ring& ring, std::span<const Place> places);
    // The same: from now on plans suit its GPUs, and calls may be ordered on streams.
    void plan_for(Gpus gpus) { plans_.use_gpus(control_.info(), gpus); }
    void attach(Offload& offload) { offload_ = &offload; }

    // Says whether the task is complete already, as a short one may be. It is then not reported again.
    bool post(Task& task) {
        if (running_ == nullptr) return begin(task);
        waiting_.push_back(&task);
        return false;
    }
    // Appends the tasks that it completes, and says whether anything moved.
    bool advance(std::vector<Task*>& completed);
    // Appends every unfinished task, and forgets it.
    void abandon(std::vector<Task*>& tasks);

    [[nodiscard]] bool busy() const { return running_ != nullptr; }
    [[nodiscard]] const Task& running() const { return *running_; }  // while it is busy
    // Appends every unfinished task.
    void pending(std::vector<Task*>& tasks) const {
        if (running_ != nullptr) tasks.push_back(running_);
        tasks.insert(tasks.end(), waiting_.begin(), waiting_.end());
    }
    void blockers(std::vector<Blocker>& blockers) const {
        is_offloaded() ? offload_->blockers(blockers) : executor_.blockers(blockers);
    }

    // From any thread.
    [[nodiscard]] const char* algorithm() const { return algorithm_.load(std::memory_order_relaxed); }
    [[nodiscard]] const PlanCache& plans() const { return plans_; }
    // Whether another rank may yet disagree with a call that this rank has finished.
    [[nodiscard]] bool unconfirmed() const { return unconfirmed_; }

private:
    [[nodiscard]] bool is_offloaded() const { return running_ != nullptr && running_->call.on_stream; }
    bool begin(Task& task);
    void trace(const Call& call, uint64_t number, const char* algorithm);
    void execute(const Call& call, ExecutionPlan& plan, Progress progress);
    void complete();

    Control& control_;
    FlightRecorder& recorder_;
    const Processor& host_;
    Timeline* timeline_;
    bool traced_;  // by the timeline or the log
    bool crowded_;
    std::optional<bool> single_copy_;
    segment::Ring* ring_ = nullptr;
    Offload* offload_ = nullptr;
    std::vector<const std::byte*> operands_;  // of a short reduction
    PlanCache plans_;
    Executor executor_{[this](int peer) { return control_.link(Lane::collectives, peer); }};
    std::vector<std::byte> input_copy_room_;

    Task* running_ = nullptr;
    std::deque<Task*> waiting_;
    bool unconfirmed_ = false;
    std::atomic<const char*> algorithm_{"none"};
};

}  // namespace comm
