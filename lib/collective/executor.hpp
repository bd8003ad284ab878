#pragma once

#include <cstdint>
#include <vector>

#include "collectives/schedule.hpp"
#include "lib/collective/slicing.hpp"
#include "lib/gpu/work_queue.hpp"
#include "lib/memory/streaming.hpp"
#include "lib/reduce/reduce.hpp"
#include "lib/transport/transport.hpp"

namespace comm {

// Gives the executor its links.
class LinkSource {
public:
    // Null while the link is being made. The first call starts making it.
    virtual Link* link(int peer) = 0;

protected:
    ~LinkSource() = default;
};

// What takes the processor's place when a call's buffers are on a GPU.
struct OnGpu {
    gpu::WorkQueue* mover = nullptr;
    std::byte* scratch = nullptr;
    comm_dtype_t dtype{};
    comm_op_t op{};
};

// What a schedule runs on.
struct Binding {
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
    Region* input_region = nullptr;
    Region* output_region = nullptr;
    Kernel kernel = nullptr;
    size_t element = 1;
    uint64_t digest = 0;
    const OnGpu* gpu = nullptr;  // null for host memory
};

// How far a schedule has been run already, in the order of its steps.
struct Progress {
    size_t steps = 0;
    size_t sent = 0;  // bytes of the next step, a send, with its stamp
};

// A peer that holds up a call. `link` is null while it is being made.
struct Blocker {
    int peer;
    Link* link;
    Interest interest;

    bool operator==(const Blocker& other) const {
        return link == other.link && interest.arrival == other.interest.arrival &&
               interest.departure == other.interest.departure;
    }
};

// Thrown when a peer's stamp differs from this rank's. `theirs` is zero if the link could not tell it.
struct HeaderMismatch {
    int peer;
    StepHeader ours;
    StepHeader theirs;
};

// Thrown when a link fails.
struct LinkFailure {
    int peer;
    Error error;
};

// Runs any schedule over any mix of links, one call at a time, and never blocks.
//
// Rows longer than the slice are pipelined: tick t runs round r on slice t - r, for all rounds at once. Both ends of a
// link therefore see its traffic in one order, by tick and then by step.
class Executor {
public:
    explicit Executor(LinkSource& links) : links_(links) {}

    // The schedule must stay as it is until the call is done.
    void start(const Schedule& schedule, size_t slice, const Binding& binding, Progress progress = {});
    // Does what can be done now, and says whether anything moved.
    bool advance();
    [[nodiscard]] bool done() const { return first_ == tasks_.size(); }
    // Appends whom the call waits for, after an `advance` in which nothing moved.
    void blockers(std::vector<Blocker>& blockers) const;

private:
    static constexpr int nobody = -1;

    // A step's progress through its slice of the present tick.
    struct Task {
        const Step* step = nullptr;
        size_t slice = 0;
        size_t bytes = 0;
        size_t done = 0;
        uint32_t stamped = 0;   // bytes of the stamp sent, or operands whose stamp was checked
        int blocker = nobody;   // the peer that stopped its latest turn
        bool overlaps = false;  // a reduce that overwrites what its round sends, or such a send
        bool finished = false;
    };

    void find_overlaps();
    void begin_tick();
    bool take_turn(Task& task);
    bool claim(const Task& task, bool keep);
    bool send(Task& task);
    bool receive(Task& task);
    bool reduce(Task& task);
    size_t combine(const Step& step, MutableBytes out);
    void fetch_operands(Task& task, size_t bytes);
    [[nodiscard]] size_t longest_turn() const;
    bool copy(Task& task);
    bool exchange_signal(Task& task);
    bool settle_loans();

    Link* use(Task& task, int peer);
    bool take_stamp(Link& link, const Task& task);
    [[nodiscard]] size_t sent_by_round(const Task& reduce) const;
    [[nodiscard]] StepHeader stamp_of(const Task& task) const { return {binding_.digest, task.step->block.bytes}; }
    [[nodiscard]] MutableBytes rest_of(const Block& block, const Task& task) const {
        return slicing_.locate(block, task.slice, task.done, task.bytes);
    }
    [[nodiscard]] Region* region_of(const Block& block) const;

    LinkSource& links_;
    const Schedule* schedule_ = nullptr;
    Binding binding_;
    Slicing slicing_;

    std::vector<Task> tasks_;
    size_t first_ = 0;  // the tick's tasks are [first_, last_)
    size_t last_ = 0;
    size_t unfinished_ = 0;
    size_t tick_ = 0;

    uint64_t pass_ = 0;
    std::vector<uint64_t> claimed_;  // per peer and direction: the last pass in which an unfinished task held it
    std::vector<int> borrowers_;     // peers whose links may still read this tick's sends
    std::vector<const std::byte*> sources_;
    SharedWriter pool_writer_;
    Mapping tile_{16 * kib};
    int peer_in_use_ = nobody;
};

}  // namespace comm
