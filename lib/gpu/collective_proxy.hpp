#pragma once

#include "lib/collective/executor.hpp"
#include "lib/collective/offload.hpp"
#include "lib/control/control.hpp"
#include "lib/gpu/device_plan.hpp"
#include "lib/gpu/proxy.hpp"

namespace comm::gpu {

// The host's part in the collectives that are ordered on streams. That is nothing but watching where the lanes have all
// the steps; the steps between hosts, slice by slice beside the lanes' own; or all of a collective that is staged.
class CollectiveProxy final : public Offload {
public:
    CollectiveProxy(Control& control, Proxy& proxy, const Places& places, ArenaCounters& counters);

    void enter(const Call& call) override;
    void start(const Call& call, ExecutionPlan& plan, uint64_t digest) override;
    bool advance() override;
    [[nodiscard]] bool done() const override { return stage_ == Stage::done; }
    void blockers(std::vector<Blocker>& blockers) const override;
    void abandon() noexcept override;

    // Whether the kernel waits for this thread.
    [[nodiscard]] bool is_needed() const { return stage_ == Stage::network || stage_ == Stage::staged; }

private:
    enum class Stage : uint8_t {
        undecided,  // whether every rank of the host is on its GPU
        network,
        staged,
        ending,  // on the GPU
        done,
    };

    // Stands for the lanes in the executor: a pass is their part of one tick.
    struct LanePasses final : LocalExecutor {
        explicit LanePasses(CollectiveProxy& of) : owner(of) {}

        void start(const Binding& /*binding*/, const Slicing& /*slicing*/) override { opened = finished_ticks = 0; }
        size_t add(const SegmentStep& step, size_t slice, size_t tick, size_t written) override;
        bool advance() override;
        [[nodiscard]] bool finished(size_t pass) const override;
        void blockers(std::vector<Blocker>& /*blockers*/) const override {}
        void abandon() noexcept override {}

        CollectiveProxy& owner;
        size_t opened = 0;
        size_t finished_ticks = 0;
        bool added = false;
    };

    [[nodiscard]] uint64_t end_tick() const {
        return first_tick_ + (device_plan_ != nullptr ? device_plan_->ticks : 1);
    }
    bool decide();
    void check_lanes() const;
    void announce_staging();
    void execute(ExecutionPlan& plan, Stage stage);
    void multiply_in_place();
    bool advance_executor();
    void count_traffic() const;

    Control& control_;
    Proxy& proxy_;
    const Places& places_;
    ArenaCounters& counters_;
    Executor executor_;
    std::vector<std::byte> input_copy_room_;
    uint64_t collectives_ = 0;

    const Call* call_ = nullptr;
    DevicePlan* device_plan_ = nullptr;  // null for host memory
    ExecutionPlan* plan_ = nullptr;
    uint64_t digest_ = 0;
    uint64_t first_tick_ = 0;
    uint64_t moves_ = 0;
    std::optional<Weight> weight_;
    Stage stage_ = Stage::done;
    bool by_lanes_ = false;
};

}  // namespace comm::gpu
