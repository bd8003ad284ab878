#pragma once

#include <functional>
#include <vector>

#include "lib/collective/element_joiner.hpp"
#include "lib/collective/execution_plan.hpp"
#include "lib/collective/local_executor.hpp"

namespace comm {

// The link to a peer, or null while it is being made. The first call starts making it.
using LinkSource = std::function<Link*(int peer)>;

// Runs any schedule over any mix of links and a host's segment, one call at a time, and never blocks.
//
// Rows longer than the slice are pipelined: tick t runs round r on slice t - r * lag, for all rounds at once. A tick
// opens when the one `lag` before it has retired, which is when its steps are done and no link reads their data any
// more. So `lag` ticks are in flight, and both ends of a link see its traffic in one order, by tick and then by step.
// Links that grant are told what they will receive up to `lag` ticks before that, so that no sender waits to ask.
class Executor {
public:
    explicit Executor(LinkSource link_to) : link_to_(std::move(link_to)) {}

    // While it is idle: from now on plans may have segment steps.
    void attach(std::unique_ptr<LocalExecutor> local) { segment_ = std::move(local); }
    // The plan must stay as it is until the call is done.
    void start(ExecutionPlan& plan, const Binding& binding, Progress progress = {});
    // Does what can be done now, and says whether anything moved.
    bool advance();
    [[nodiscard]] bool done() const { return active_.empty(); }
    // Appends whom the call waits for, after an `advance` in which nothing moved.
    void blockers(std::vector<Blocker>& blockers) const;
    // Once no link touches the buffers of a call that has failed.
    void abandon() noexcept;

private:
    static constexpr int nobody = -1;

    // A step's progress through its slice of one tick.
    struct ActiveStep {
        const Step* step = nullptr;
        size_t tick = 0;
        size_t slice = 0;
        size_t bytes = 0;
        size_t done = 0;
        Ticket ticket = 0;             // of a send that the link may still read
        uint32_t headers = 0;          // bytes of the header sent, or operands whose header was checked
        std::optional<size_t> pass{};  // of a segment step, once it has begun
        int blocker = nobody;          // the peer that stopped its latest turn
        bool overlaps = false;         // see ExecutionPlan
        bool early = false;            // the same
        bool finished = false;
    };

    void add_ticks();
    void add_step(size_t index);
    void announce();
    void expect(const ActiveStep& active, int peer, Link& link);
    bool retire_ticks();
    bool take_turn(ActiveStep& active);
    bool claim(const ActiveStep& active, bool keep);
    bool send(ActiveStep& active);
    bool receive(ActiveStep& active);
    bool reduce(ActiveStep& active);
    size_t gather_operands(ActiveStep& active, size_t wanted);
    bool copy(ActiveStep& active);
    bool exchange_signal(ActiveStep& active);
    bool advance_segment();

    Link* use(ActiveStep& active, int peer);
    bool take_header(Link& link, const ActiveStep& active);
    [[nodiscard]] bool is_open(const ActiveStep& active) const {
        return active.tick < active_.front().tick + slicing_.lag();
    }
    [[nodiscard]] size_t sent_by_round(const ActiveStep& reduce) const;
    [[nodiscard]] StepHeader header_of(const ActiveStep& active) const {
        return {binding_.digest, active.step->block.bytes};
    }
    [[nodiscard]] MutableBytes rest_of(const Block& block, const ActiveStep& active) const {
        if (active.done == active.bytes) return {};
        const Extent run = slicing_.locate(block, active.slice, active.done, active.bytes);
        return {binding_.base(block.buffer) + run.offset, run.bytes};
    }
    [[nodiscard]] Region* region_of(const Block& block) const;

    LinkSource link_to_;
    const ExecutionPlan* plan_ = nullptr;
    Binding binding_;
    Slicing slicing_;
    ptrdiff_t shift_ = 0;  // from the input to the output
    Mapping scratch_;
    Hold scratch_region_;
    std::unique_ptr<LocalExecutor> segment_;  // null until it is attached

    const std::vector<bool>* overlaps_ = nullptr;
    size_t tick_ = 0;   // the next to add
    size_t first_ = 0;  // the steps that have begun and have slices left are [first_, last_)
    size_t last_ = 0;
    std::vector<ActiveStep> active_;  // of the open ticks and, with grants, of as many more
    bool awaits_tickets_ = false;     // they are all that holds up the oldest tick

    size_t announced_ = 0;            // how many of `active_` their links know of
    std::vector<uint64_t> expected_;  // per peer: the offset in its stream up to which that is

    uint64_t pass_ = 0;
    std::vector<uint64_t> claimed_;  // per peer and direction: the last pass in which an unfinished step held it
    std::vector<const std::byte*> sources_;
    ElementJoiner joiner_;
    int peer_in_use_ = nobody;
};

}  // namespace comm
