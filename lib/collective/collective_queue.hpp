#pragma once

#include <array>
#include <deque>

#include "lib/call/call.hpp"
#include "lib/collective/executor.hpp"
#include "lib/collective/input_copy.hpp"
#include "lib/control/control.hpp"

namespace comm {

// Runs a rank's collectives one after another, in the order of submission: records, plans and executes each.
class CollectiveQueue final : LinkSource {
public:
    CollectiveQueue(Control& control, FlightRecorder& recorder, const Settings& settings);

    // Says whether the call is complete already, as a short one may be. It is then not reported again.
    bool post(Call& call) {
        if (running_ == nullptr) return begin(call);
        waiting_.push_back(&call);
        return false;
    }
    // Appends the calls that it completes, and says whether anything moved.
    bool advance(std::vector<Call*>& completed);
    // Appends every unfinished call, and forgets it.
    void abandon(std::vector<Call*>& calls);

    [[nodiscard]] bool busy() const { return running_ != nullptr; }
    void blockers(std::vector<Blocker>& blockers) const { executor_.blockers(blockers); }

    // From any thread.
    [[nodiscard]] const char* algorithm() const { return algorithm_.load(std::memory_order_relaxed); }
    // The bytes of scratch memory that the call will need.
    [[nodiscard]] size_t scratch_for(const Call& call) const;
    // The ranks that may yet disagree with a call that this rank has finished.
    [[nodiscard]] std::vector<int> unheard() const;

private:
    // Training repeats a few calls, whose schedules are kept.
    struct Planned {
        std::optional<Signature> signature;
        Schedule schedule;
        Plan plan{};
        bool is_short = false;
    };
    enum class Unheard : uint8_t { none, linked, all };

    Link* link(int peer) override;
    bool begin(Call& call);
    void execute(const Planned& planned, Binding binding, Progress progress);
    void complete();
    const Planned& plan_for(const Call& call);
    const Planned& plan_anew(const Call& call);

    Control& control_;
    FlightRecorder& recorder_;
    Topology topology_;
    Policy policy_;
    unsigned spins_;
    bool traced_;  // the timeline sees only the waits of the executor
    Executor executor_{*this};
    InputCopy input_copy_;
    std::array<Planned, 8> planned_;
    size_t plans_made_ = 0;

    Call* running_ = nullptr;
    OnGpu on_gpu_;  // of that call
    std::deque<Call*> waiting_;
    Unheard unheard_ = Unheard::none;
    std::atomic<const char*> algorithm_{"none"};
};

}  // namespace comm
