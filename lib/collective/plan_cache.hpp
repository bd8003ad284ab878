#pragma once

#include <array>

#include "lib/call/call.hpp"
#include "lib/collective/execution_plan.hpp"
#include "lib/job/comm_info.hpp"

namespace comm {

// Plans a communicator's collectives. Training repeats a few calls, so the last plans are kept.
class PlanCache {
public:
    PlanCache(const CommInfo& info, const Settings& settings);

    // Before any call of the user's. `places` are by rank.
    void use_segment(const CommInfo& info, std::span<const Place> places);
    void use_gpus(const CommInfo& info, Gpus gpus);

    // Valid until the next call.
    ExecutionPlan& plan_for(const Call& call) {
        if (call.plan) return *call.plan;
        for (Entry& entry : entries_) {
            if (entry.signature == call.signature) return entry.plan;
        }
        return plan_anew(call);
    }
    // From any thread: a plan that is the caller's to keep.
    [[nodiscard]] std::shared_ptr<ExecutionPlan> plan_apart(const Call& call) const;

private:
    struct Entry {
        std::optional<Signature> signature;
        ExecutionPlan plan;
    };

    ExecutionPlan& plan_anew(const Call& call);
    void write(const Call& call, ExecutionPlan& into) const;

    int rank_;
    Topology topology_;
    Policy policy_;
    std::array<Entry, 8> entries_;
    size_t plans_made_ = 0;
};

}  // namespace comm
