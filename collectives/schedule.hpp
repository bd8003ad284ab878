// A schedule is one rank's part in an algorithm: steps, in rounds. It knows nothing of links, chunks or time.
//
// The rules that let one executor run any schedule:
//  - A round begins when the rank's earlier rounds are done. Its steps run side by side, and those that use one link
//    in one direction run in the order written. A send may last until the peer receives it.
//  - A send and the step that takes it have the same round number and length. Empty steps are exchanged too.
//  - A reduce is the k-th step of its round to take from each of its peers, for one k, so that a GPU can run a round in
//    phases.
//  - All the ranks of a host have the same segment steps, in the same rounds, and these run in the order written.
//  - No step writes what another step of its round reads or writes, even when the call is in place, except that a
//    reduce may write exactly the block that it reads, or that its round sends. A copy onto itself is dropped.
//  - Blocks are made of rows (see `set_row`), and a byte depends only on bytes at the same place in their rows.
//    The executor may then cut every row into slices and pipeline them, with round r of one slice beside round r + 1
//    of an earlier one. Scratch memory is needed only for the slices in flight.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "collectives/segment_step.hpp"

namespace comm {

// One input of a reduction: what a peer sends, or a block of this rank.
struct Operand {
    static constexpr int local = -1;

    int peer = local;
    Block block;
};

struct Step {
    enum class Kind : uint8_t { send, receive, reduce, copy, signal, wait, segment };

    Kind kind;
    int round = 0;
    int peer = 0;                // of a send, receive, signal or wait
    uint32_t first_operand = 0;  // of a reduce or copy; of a segment step, its number
    uint32_t operand_count = 0;
    Division division{};  // of a reduce, when the operation is the average
    Block block{};        // what a send reads, and what the others write; of a segment step, its length

    [[nodiscard]] bool outbound() const { return kind == Kind::send || kind == Kind::signal; }
};

class Schedule {
public:
    // Empties the schedule but keeps its memory, so that later calls allocate nothing.
    void reset(int rank, int size) {
        rank_ = rank;
        size_ = size;
        round_ = 0;
        row_ = 0;
        steps_.clear();
        operands_.clear();
        segment_step_count_ = 0;
    }

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return size_; }
    [[nodiscard]] int ahead(int distance) const { return (rank_ + distance) % size_; }
    [[nodiscard]] int behind(int distance) const { return (rank_ + size_ - distance % size_) % size_; }

    // The length of a row: whole elements, and the same on every rank. Without one, the schedule is never sliced.
    void set_row(size_t bytes) { row_ = bytes; }

    void send(int peer, Block from) { add({.kind = Step::Kind::send, .peer = peer, .block = from}); }
    void receive(int peer, Block into) { add({.kind = Step::Kind::receive, .peer = peer, .block = into}); }
    // For barriers alone, and at most once per peer in each.
    void signal(int peer) { add({.kind = Step::Kind::signal, .peer = peer}); }
    void wait(int peer) { add({.kind = Step::Kind::wait, .peer = peer}); }

    void copy(Block from, Block into) {
        add({.kind = Step::Kind::copy, .first_operand = operand_total(), .block = into});
        operand(from);
    }

    // Combines the operands that follow, in the canonical order of their positions, and rounds once.
    // A peer is an operand at most once in a step.
    void reduce(Block into, Division division) {
        add({.kind = Step::Kind::reduce, .first_operand = operand_total(), .division = division, .block = into});
    }
    void operand(int peer) { add_operand({.peer = peer, .block = {}}); }
    void operand(Block block) { add_operand({.block = block}); }

    // A step of another schedule, other than on the segment.
    void append(const Schedule& other, Step step) {
        const std::span<const Operand> operands = other.operands(step);
        step.first_operand = operand_total();
        add(step);
        operands_.insert(operands_.end(), operands.begin(), operands.end());
    }

    // The result is valid until the next such step is added.
    SegmentStep& segment(const SegmentStep::Layout& layout) {
        if (segment_step_count_ == segment_steps_.size()) segment_steps_.emplace_back();
        add({.kind = Step::Kind::segment, .first_operand = segment_step_count_, .block = {.bytes = layout.longest}});
        SegmentStep& step = segment_steps_[segment_step_count_++];
        step.reset(layout);
        return step;
    }

    void end_round(int rounds = 1) { round_ += rounds; }

    [[nodiscard]] int round() const { return round_; }
    [[nodiscard]] size_t row() const { return row_; }
    [[nodiscard]] std::span<const Step> steps() const { return steps_; }
    [[nodiscard]] std::span<const Operand> operands(const Step& step) const {
        if (step.operand_count == 0) return {};
        return std::span(operands_).subspan(step.first_operand, step.operand_count);
    }
    [[nodiscard]] const SegmentStep& segment_step(const Step& step) const { return segment_steps_[step.first_operand]; }

    // Calls `visit(peer)` for each rank whose link a step uses.
    template <class Visit>
    void for_each_peer(const Step& step, const Visit& visit) const {
        if (step.operand_count == 0 && step.kind != Step::Kind::segment) visit(step.peer);
        for (const Operand& operand : operands(step)) {
            if (operand.peer != Operand::local) visit(operand.peer);
        }
    }
    // Calls `visit(block)` for all that a step reads or writes.
    template <class Visit>
    void for_each_block(const Step& step, Visit visit) const {
        if (step.kind != Step::Kind::segment) {
            visit(step.block);
            for (const Operand& operand : operands(step)) visit(operand.block);
            return;
        }
        for (const SegmentStep::Part& part : segment_step(step).parts) visit(part.block);
        for (const SegmentStep::Source& source : segment_step(step).sources) {
            visit(source.from);
            visit(source.into);
        }
    }
    // Calls `visit(block, round)` for every step's, in their order.
    template <class Visit>
    void for_each_block(Visit visit) const {
        for (const Step& step : steps_) for_each_block(step, [&](const Block& block) { visit(block, step.round); });
    }

private:
    [[nodiscard]] uint32_t operand_total() const { return static_cast<uint32_t>(operands_.size()); }

    void add(Step step) {
        step.round = round_;
        steps_.push_back(step);
    }
    void add_operand(const Operand& operand) {
        operands_.push_back(operand);
        ++steps_.back().operand_count;
    }

    int rank_ = 0;
    int size_ = 1;
    int round_ = 0;
    size_t row_ = 0;
    std::vector<Step> steps_;
    std::vector<Operand> operands_;
    std::vector<SegmentStep> segment_steps_;
    uint32_t segment_step_count_ = 0;  // those after it only keep their memory
};

}  // namespace comm
