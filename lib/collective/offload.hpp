#pragma once

#include "lib/call/call.hpp"
#include "lib/collective/execution_plan.hpp"

namespace comm {

// Runs the collectives that are ordered on a stream, one at a time, in place of the queue's own executor.
class Offload {
public:
    // For every collective as it begins, on a stream or not.
    virtual void enter(const Call& call) = 0;

    // These are as the executor's.
    virtual void start(const Call& call, ExecutionPlan& plan, uint64_t digest) = 0;
    virtual bool advance() = 0;
    [[nodiscard]] virtual bool done() const = 0;
    virtual void blockers(std::vector<Blocker>& blockers) const = 0;
    virtual void abandon() noexcept = 0;

protected:
    ~Offload() = default;
};

}  // namespace comm
