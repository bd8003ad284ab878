// A lane's part in a launch's collectives, one after another.
//
// Each begins with a *hello* from lane 0 to every peer, which carries the call's digest. A peer whose buffers are in
// host memory sends none, and the host says so instead. Then every rank leaves the collective to its host, which runs
// the same schedule over links. No output is written until that is decided.
#pragma once

#include "lib/gpu/kernel/channels.hpp"

namespace comm::gpu::kernel {

template <class Block>
class Collectives {
    using Stage = CollectiveCursor::Stage;

public:
    COMM_GPU_INLINE explicit Collectives(const Context<Block>& context)
        : context_(context), block_(context.block), lane_(context.lane()), cursor_(context.lane().collectives) {}

    // By one thread.
    COMM_GPU_INLINE void begin() const {
        lane_.ticks = context_.before().ticks;
        enter(0);
    }
    // By one thread, once the host has run the collective.
    COMM_GPU_INLINE void skip() const { leave(true); }

    [[nodiscard]] COMM_GPU_INLINE bool done() const { return cursor_.stage == Stage::done; }

    // Sends lane 0's hello, and with it the first packets, which saves a short call a trip between the GPUs.
    COMM_GPU_INLINE void greet() const {
        if (!context_.leads() || cursor_.stage != Stage::undecided || !may_begin()) return;
        block_.each(context_.places(), [&](uint32_t place) {
            if (place == context_.setup().place) return;
            uint64_t& hello = context_.flags_of(place).hello[lane_.agreed % 2][context_.setup().place];
            if (!lane_.retracted) return Block::write(hello, tally().word());
            Block::template release<Scope::system>(hello, tally().word());
        });
        block_.one([&] {
            lane_.retracted = false;
            cursor_.stage = Stage::greeted;
            load_weight();
        });
        if (!plan().sends_early || !run_half()) return;
        const Batch& batch = context_.shared.batch;
        block_.each(batch.view_count, [&](uint32_t view) {
            if (batch.ports[view].kind == Batch::Port::Kind::out) lane_.sent_early[batch.ports[view].place] = true;
        });
    }

    // Says whether anything moved.
    [[nodiscard]] COMM_GPU_INLINE bool advance() const {
        greet();
        if (cursor_.stage == Stage::greeted) decide();
        if (cursor_.stage == Stage::undecided && !context_.leads()) follow();
        if (cursor_.stage != Stage::direct) return false;
        const uint64_t ticks = lane_.ticks;
        const bool moved = seek() && run_half();
        if (moved) static_cast<void>(seek());  // which ends the collective in this turn
        return moved || lane_.ticks != ticks;
    }

private:
    [[nodiscard]] COMM_GPU_INLINE const Collective& call() const {
        return context_.program.collectives.in(&context_.program)[cursor_.collective];
    }
    [[nodiscard]] COMM_GPU_INLINE const Plan& plan() const {
        return *Array<Plan>{call().plan, 1}.in(&context_.program);
    }
    [[nodiscard]] COMM_GPU_INLINE const Half& half() const { return plan().halves.in(&plan())[cursor_.half]; }
    [[nodiscard]] COMM_GPU_INLINE Tally tally() const {
        return context_.before().tallies[collective_sequence] + call().tally;
    }
    [[nodiscard]] COMM_GPU_INLINE uint64_t first_tick() const { return context_.before().ticks + call().first_tick; }
    [[nodiscard]] COMM_GPU_INLINE uint64_t column_of(uint64_t piece) const {
        return (piece * most_lanes + context_.index) * plan().stripe;
    }
    [[nodiscard]] COMM_GPU_INLINE uint64_t column() const { return column_of(cursor_.piece - cursor_.half % 2); }

    COMM_GPU_INLINE void enter(uint32_t collective) const {
        cursor_ = {.collective = collective, .half = 0, .tick = 0, .piece = 0, .weight = 0, .stage = Stage::done};
        context_.shared.holds_half = false;
        if (collective == context_.program.collectives.size) return;
        cursor_.stage = call().plan == 0 ? Stage::halted : Stage::undecided;
    }

    COMM_GPU_INLINE void leave(bool skipped) const {
        lane_.ticks = first_tick() + call().ticks;
        enter(cursor_.collective + 1);
        if (skipped) lane_.skipped = lane_.ticks;
        if (context_.lanes > 1 && !done() && (skipped || context_.program.ordered)) {
            context_.publish(context_.device.ticks[context_.index], lane_.ticks);
        }
    }

    // A lane that had yet to skip the collective before would take the verdict on this one for that one's.
    [[nodiscard]] COMM_GPU_INLINE bool may_begin() const {
        const bool waits = cursor_.collective > 0 && (context_.program.ordered || lane_.skipped == lane_.ticks);
        return !waits || context_.all_lanes_reached(context_.device.ticks, lane_.ticks);
    }

    COMM_GPU_INLINE void load_weight() const { cursor_.weight = context_.weight(call().weight, call().weight_bytes); }

    // A peer may have left this collective, and gone on to one in host memory, before its hello is read here. So the
    // host's word comes first, and counts only if there is still no hello.
    COMM_GPU_INLINE void decide() const {
        enum Finding : uint64_t { nothing, staged, differs };  // the last plus a place
        uint64_t& finding = context_.shared.word;
        block_.one([&] { finding = nothing; });
        const bool missing = block_.any(context_.places(), [&](uint32_t place) {
            if (place == context_.setup().place) return false;
            const bool on_host =
                context_.listening && context_.hear(context_.pinned().staged_collectives[place]) >= tally().count;
            const uint64_t hello =
                Block::template acquire<Scope::system>(context_.own_flags().hello[lane_.agreed % 2][place]);
            const bool absent = hello != tally().word();
            if (absent && on_host) finding = staged;
            if (absent && !on_host && tally().has_count_of(hello)) finding = differs + place;
            return lane_.awaited[for_collective][place] = absent;
        });
        if (missing && finding == nothing) return;
        if (finding >= differs) return halt({first_tick() + 1, finding - differs, Mismatch::another_call});
        block_.each(context_.places(), [&](uint32_t place) {
            if (missing && lane_.sent_early[place]) Channels(context_, Channel::collectives).retract(place);
            lane_.sent_early[place] = lane_.awaited[for_collective][place] = false;
        });
        block_.one([&] {
            lane_.verdict = Verdict::of(first_tick() + 1, missing);
            lane_.retracted = missing;
            lane_.attentive |= missing;
            lane_.has_news = true;
            cursor_.stage = missing ? Stage::halted : Stage::direct;
            if (missing) return;
            ++lane_.agreed;
            if (context_.lanes > 1) context_.publish(context_.device.direct[collective_sequence], first_tick() + 1);
        });
    }

    COMM_GPU_INLINE void follow() const {
        block_.one([&] {
            if (context_.observe(context_.device.direct[collective_sequence]) <= first_tick()) return;
            cursor_.stage = Stage::direct;
            load_weight();
        });
    }

    COMM_GPU_INLINE void halt(Mismatch mismatch) const {
        block_.one([&] {
            lane_.mismatch = mismatch;
            lane_.attentive = lane_.has_news = true;
            cursor_.stage = Stage::halted;
        });
    }

    // Brings the cursor to the next half that has something for this lane, and says whether that may run.
    [[nodiscard]] COMM_GPU_INLINE bool seek() const {
        if (context_.shared.holds_half) return true;
        return block_.any(1, [&](uint32_t) {
            const Plan& own = plan();
            const bool takes_part = context_.index < call().lanes;
            for (; cursor_.tick < call().ticks; cursor_.half = 0, lane_.ticks = first_tick() + ++cursor_.tick) {
                if (cursor_.tick >= own.open_ticks && lane_.ticks >= lane_.opened) return false;
                if (takes_part && seek_in_tick(own)) return true;
            }
            leave(false);
            return false;
        });
    }

    // A phase's two halves take turns. The sends are a piece ahead, so that one is read while the next travels.
    [[nodiscard]] COMM_GPU_INLINE bool seek_in_tick(const Plan& own) const {
        while (cursor_.half < own.halves.size) {
            const uint64_t slice = cursor_.tick - half().first_tick;
            const auto exists = [&](uint64_t piece) {
                const uint64_t start = column_of(piece);
                return start == 0 || (start < own.slice && slice * own.slice + start < own.row);
            };
            if (slice >= own.slices || (cursor_.piece > 0 && !exists(cursor_.piece - 1))) {
                cursor_.half += 2;
                cursor_.piece = 0;
            } else if (half().steps.size > 0 && (cursor_.half % 2 == 0 ? exists(cursor_.piece) : cursor_.piece > 0)) {
                return true;
            } else {
                next_half();
            }
        }
        return false;
    }

    COMM_GPU_INLINE void next_half() const {
        cursor_.piece += cursor_.half % 2;
        cursor_.half ^= 1;
    }

    [[nodiscard]] COMM_GPU_INLINE bool run_half() const {
        BlockState& shared = context_.shared;
        if (!shared.holds_half) block_.each(half().operands.size, [&](uint32_t operand) { lay_out(operand); });
        block_.one([&] {
            shared.holds_half = true;
            shared.word = 0;
            shared.batch.move_count = half().steps.size;
            shared.batch.view_count = half().operands.size;
        });
        const bool is_empty = !block_.any(shared.batch.move_count,
                                          [&](uint32_t move) { return shared.batch.moves[move].transfer.targets > 0; });
        if (!is_empty && !Channels(context_, Channel::collectives).run(true)) {
            if (shared.word != 0)
                halt({first_tick() + 1, (shared.word >> Flag::length_bits) - 1, Flag::length(shared.word)});
            return false;
        }
        block_.one([&] {
            shared.holds_half = false;
            next_half();
        });
        return true;
    }

    // Fills in an operand's view and port, and for the first of a step its move.
    COMM_GPU_INLINE void lay_out(uint32_t index) const {
        const Plan& own = plan();
        const Operand operand = half().operands.in(&own)[index];
        const Step& step = half().steps.in(&own)[operand.step];
        const uint64_t slice = cursor_.tick - half().first_tick;
        const uint64_t start = slice * own.slice + column();
        const Tile tile = tile_of(own, step.bytes, start);
        const bool is_source = index < step.first_operand + step.sources;
        const bool weighted = call().weighted && is_source && operand.kind == Operand::Kind::input;
        // Every step's first piece travels, even an empty one, since it tells the step's length.
        const bool used = tile.packs() > 0 || start == 0;

        Batch& batch = context_.shared.batch;
        using Kind = Batch::Port::Kind;
        const Kind kind = operand.kind != Operand::Kind::peer || !used ? Kind::none : is_source ? Kind::in : Kind::out;
        batch.ports[index] = {kind, operand.place, operand.step};
        if (operand.kind != Operand::Kind::peer && tile.packs() > 0) {
            const bool in_scratch = operand.kind == Operand::Kind::scratch;
            const uint64_t pitch = in_scratch ? own.slice : own.row;
            const uint64_t address =
                call().buffers[static_cast<uint32_t>(operand.kind)] + operand.offset +
                (in_scratch ? slice % own.scratch_slices * own.scratch_slice_bytes + column() : start);
            batch.views[index] = {block_.reach(address, (tile.rows - 1) * pitch + tile.last),
                                  static_cast<uint32_t>(pitch), weighted ? 1U : 0U};
        } else {
            batch.views[index] = {};
        }
        if (index != step.first_operand) return;
        const bool reduces = step.reduces || weighted;
        const bool is_needed = used && (reduces || !is_onto_itself(own, step));
        batch.moves[operand.step] = {{.views = batch.views + index,
                                      .weight = cursor_.weight,
                                      .division = step.division,
                                      .tile = tile,
                                      .sources = step.sources,
                                      .targets = is_needed ? step.targets : uint8_t{0},
                                      .reduces = reduces,
                                      .dtype = call().dtype,
                                      .op = call().op},
                                     step.bytes,
                                     false};
    }

    // The bytes of a step's rows that lie in the stripe which begins at that column.
    [[nodiscard]] COMM_GPU_INLINE Tile tile_of(const Plan& own, uint64_t bytes, uint64_t start) const {
        const uint64_t room = own.slice - column() < own.stripe ? own.slice - column() : own.stripe;
        const auto width_in = [&](uint64_t row) {
            return static_cast<uint32_t>(row <= start ? 0 : row - start < room ? row - start : room);
        };
        if (bytes <= own.row) return {1, width_in(bytes), width_in(bytes)};
        const auto full_rows = static_cast<uint32_t>((bytes - 1) / own.row);
        const uint32_t last = width_in(bytes - full_rows * own.row);
        const uint32_t width = width_in(own.row);
        return last > 0 ? Tile{full_rows + 1, width, last} : Tile{full_rows, width, width};
    }

    [[nodiscard]] COMM_GPU_INLINE bool is_onto_itself(const Plan& own, const Step& copy) const {
        const Operand* const ends = half().operands.in(&own) + copy.first_operand;
        const auto address = [&](const Operand& end) {
            return call().buffers[static_cast<uint32_t>(end.kind)] + end.offset;
        };
        return ends[0].kind != Operand::Kind::peer && ends[1].kind != Operand::Kind::peer &&
               address(ends[0]) == address(ends[1]);
    }

    const Context<Block>& context_;
    const Block& block_;
    LaneState& lane_;
    CollectiveCursor& cursor_;
};

}  // namespace comm::gpu::kernel
