#pragma once

#include "lib/collective/binding.hpp"
#include "lib/collective/slicing.hpp"

namespace comm {

// Runs a schedule's segment steps among the ranks of a host, in the order given, and never blocks. One slice of one
// step is a *pass*.
class LocalExecutor {
public:
    virtual ~LocalExecutor() = default;

    // Both must stay as they are until the call is done. `binding` names scratch memory if the plan needs any.
    virtual void start(const Binding& binding, const Slicing& slicing) = 0;
    // Returns the pass's number. Its first `written` slots have been written already.
    virtual size_t add(const SegmentStep& step, size_t slice, size_t tick, size_t written) = 0;
    virtual bool advance() = 0;
    [[nodiscard]] virtual bool finished(size_t pass) const = 0;
    virtual void blockers(std::vector<Blocker>& blockers) const = 0;
    // After a failure: once this returns, no peer trusts what it reads of the caller's memory.
    virtual void abandon() noexcept = 0;
};

}  // namespace comm
