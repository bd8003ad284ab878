// A *lane* is a resumable task that one thread block runs. It talks to the same lane of its peers, and never blocks: a
// turn does what can be done of its collectives, its messages and the host's commands.
#pragma once

#include "lib/gpu/kernel/commands.hpp"
#include "lib/gpu/kernel/messages.hpp"

namespace comm::gpu::kernel {

enum class Turn : uint8_t { idle, busy, over };

template <class Block>
class Lane {
public:
    COMM_GPU_INLINE explicit Lane(Context<Block>& context)
        : context_(context), block_(context.block), lane_(context.lane()) {}

    // Brings its state into shared memory, and takes it back.
    COMM_GPU_INLINE void load() const {
        constexpr uint32_t first = sizeof(Sequences) / sizeof(Pack);
        block_.each(first + sizeof(LaneState) / sizeof(Pack), [&](uint32_t pack) {
            if (pack == 0) context_.shared.holds_half = false;
            if (pack < first) {
                packs_of(context_.shared.sequences)[pack] = Block::load(packs_of(context_.device.sequences)[pack]);
            } else {
                packs_of(lane_)[pack - first] = Block::load(packs_of(stored(context_.index))[pack - first]);
            }
        });
    }
    COMM_GPU_INLINE void save() const {
        block_.each(sizeof(LaneState) / sizeof(Pack), [&](uint32_t pack) {
            Block::store(packs_of(stored(context_.index))[pack], packs_of(lane_)[pack]);
        });
    }

    // What lane 0 sends here travels while the first turn listens to the host.
    COMM_GPU_INLINE void begin() const {
        Messages(context_).begin();
        block_.one([&] {
            lane_.logged = !context_.leads();
            lane_.attentive = context_.program.attentive;
            lane_.aborted = context_.before().failed;
            lane_.reported = lane_.closed = false;
            lane_.turns = 0;
            lane_.retired = context_.before().retired;
            lane_.commands = lane_.issued = context_.before().commands;
            Collectives(context_).begin();
            log_if_there_is_room();
        });
        if (lane_.logged && !lane_.aborted) Collectives(context_).greet();
    }

    [[nodiscard]] COMM_GPU_INLINE Turn take_turn() const {
        const bool is_due = lane_.turns % Block::turns_between_reports == 0 && lane_.turns > 0;
        context_.listening = is_due || lane_.attentive;
        if (context_.listening || lane_.turns == 0) listen();
        bool moved = false;
        if (lane_.logged && !lane_.aborted) {
            moved = Collectives(context_).advance();
            moved |= Messages(context_).advance();
            moved |= Commands(context_).advance();
        }
        if (lane_.aborted || (lane_.logged && Collectives(context_).done() && Messages(context_).done())) {
            leave();
            return Turn::over;
        }
        const bool reports = is_due || (lane_.attentive && (moved || lane_.has_news));
        block_.one([&] {
            ++lane_.turns;
            lane_.moves += moved ? 1 : 0;
            lane_.has_news = false;
        });
        if (reports) report();
        return moved ? Turn::busy : Turn::idle;
    }

private:
    template <class Object>
    static COMM_GPU_INLINE Pack* packs_of(Object& object) {
        return reinterpret_cast<Pack*>(&object);
    }
    [[nodiscard]] COMM_GPU_INLINE LaneState& stored(uint32_t index) const { return context_.device.lanes[index]; }
    [[nodiscard]] COMM_GPU_INLINE uint64_t launch() const { return context_.before().launches + 1; }

    // The log is how the host learns that a stream has reached a launch, and which graph it is from. A host that
    // has a part in it must also see what the stream's earlier work has written.
    COMM_GPU_INLINE void log_if_there_is_room() const {
        if (lane_.logged || (launch() - lane_.retired > PinnedState::log_size && !lane_.aborted)) return;
        uint64_t& slot = context_.pinned().log[launch() % PinnedState::log_size];
        const uint64_t entry = PinnedState::entry(launch(), context_.program.recording);
        context_.program.attentive ? context_.tell(slot, entry) : Block::write(slot, entry);
        lane_.logged = true;
    }

    COMM_GPU_INLINE void listen() const {
        const PinnedState& pinned = context_.pinned();
        block_.each(3, [&](uint32_t which) {
            const uint64_t word = context_.hear(which == 0   ? pinned.abort
                                                : which == 1 ? pinned.issued
                                                             : pinned.retired);
            if (which == 0) lane_.aborted |= word != static_cast<uint64_t>(Abort::no);
            if (which == 1) lane_.issued = word;
            if (which == 2) lane_.retired = word;
        });
        if (!lane_.logged) block_.one([&] { log_if_there_is_room(); });
    }

    COMM_GPU_INLINE void report() const {
        PinnedState& pinned = context_.pinned();
        LaneReport& own = pinned.lanes[context_.index];
        const uint32_t sequences = context_.leads() ? context_.program.sequences.size : 0;
        block_.each(7 + sequences, [&](uint32_t which) {
            uint64_t* word = &own.moves;
            uint64_t value = lane_.moves;
            if (which < 3) {
                word = &own.awaited[which];
                value = 0;
                for (uint32_t place = 0; place < context_.places(); ++place)
                    value |= uint64_t{lane_.awaited[which][place]} << place;
            } else if (which < 5) {
                word = which == 3 ? &own.ticks : &own.commands;
                value = which == 3 ? lane_.ticks : lane_.commands;
            } else if (which == 5) {
                lane_.reported = true;
            } else if (which == 6) {
                if (!context_.leads()) return;
                word = &pinned.verdicts[collective_sequence];
                value = lane_.verdict;
            } else {
                word = &pinned.verdicts[Messages(context_).sequence(which - 7).number];
                value = lane_.messages[which - 7].verdict;
            }
            context_.tell(*word, value);
        });
        if (lane_.mismatch.call == 0) return;
        block_.one([&] {
            Block::write(own.mismatch.place, lane_.mismatch.place);
            Block::write(own.mismatch.bytes, lane_.mismatch.bytes);
            context_.tell(own.mismatch.call, lane_.mismatch.call);
        });
    }

    COMM_GPU_INLINE void leave() const {
        if (lane_.reported) report();
        save();
        const bool is_last = context_.lanes == 1 || block_.any(1, [&](uint32_t) {
            return Block::count_in(context_.device.arrived) == context_.lanes;
        });
        if (!is_last) return;
        const bool failed = lane_.aborted || block_.any(context_.lanes, [&](uint32_t other) {
            return other != context_.index && Block::load(stored(other).aborted);
        });
        if (failed) fill_outputs();
        end_launch(failed);
    }

    // All ones is a NaN in every floating type. No lane writes any more, so the fill is the last word.
    COMM_GPU_INLINE void fill_outputs() const {
        uint64_t& passed = context_.shared.word;
        // The host sets `stop`, and then looks for a launch in the log. One of the two sees the other.
        const bool stops = block_.any(1, [&](uint32_t) {
            passed = lane_.ticks;
            for (uint32_t other = 0; other < context_.lanes; ++other) {
                const uint64_t ticks = Block::load(stored(other).ticks);
                passed = ticks < passed ? ticks : passed;
            }
            Block::fence();
            return Block::read(context_.pinned().abort) == static_cast<uint64_t>(Abort::stop);
        });
        if (stops) return;
        block_.shared_out(context_.program.outputs.size, false, [&](uint32_t index, Share share) {
            const Output& output = context_.program.outputs.in(&context_.program)[index];
            if (passed - context_.before().ticks >= output.until) return false;
            unsigned char* const start = block_.reach(output.address, output.bytes);
            for (uint64_t at = share.first * sizeof(Pack); at < output.bytes; at += share.stride * sizeof(Pack)) {
                gpu_kernels::store_pack<Block>(start + at, output.bytes - at, {{~0U, ~0U, ~0U, ~0U}});
            }
            return false;
        });
    }

    COMM_GPU_INLINE void end_launch(bool failed) const {
        const Program& program = context_.program;
        const Sequences& before = context_.before();
        Sequences& after = context_.device.sequences;
        block_.each(program.addends.size + 1, [&](uint32_t index) {
            if (index < program.addends.size) {
                const Addend& addend = program.addends.in(&program)[index];
                const Tally sum = before.tallies[addend.sequence] + addend.tally;
                Block::store(after.tallies[addend.sequence].count, sum.count);
                return Block::store(after.tallies[addend.sequence].digest, sum.digest);
            }
            Block::store(after.launches, launch());
            Block::store(after.ticks, before.ticks + program.ticks);
            Block::store(after.commands, lane_.commands);
            Block::store(after.retired, lane_.retired);
            Block::store(after.failed, failed);
            Block::store(after.host_receives, before.host_receives || program.host_receives);
            if (context_.lanes > 1) Block::write(context_.device.arrived, uint64_t{0});
            context_.tell(context_.pinned().finished, 2 * launch() + (failed ? 1 : 0));
        });
    }

    Context<Block>& context_;
    const Block& block_;
    LaneState& lane_;
};

// What one block of the grid does. A grid may have fewer blocks than lanes, since all blocks that wait for each other
// must fit on the GPU at once. Its lanes then take turns.
template <class Block>
class BlockRunner {
    using Life = BlockState::Life;

public:
    COMM_GPU_INLINE BlockRunner(const Block& block, BlockState& shared, const KernelArguments& arguments)
        : block_(block),
          shared_(shared),
          arguments_(arguments),
          count_((arguments.lanes - block.index() + block.count() - 1) / block.count()),
          left_(count_) {
        block_.each(count_, [&](uint32_t own) { shared_.lives[own] = Life::unborn; });
    }

    COMM_GPU_INLINE Turn take_turn() {
        bool moved = false;
        for (uint32_t own = 0; own < count_; ++own) {
            if (shared_.lives[own] != Life::over) moved |= take_turn(own) != Turn::idle;
        }
        return left_ == 0 ? Turn::over : moved ? Turn::busy : Turn::idle;
    }

private:
    COMM_GPU_INLINE Turn take_turn(uint32_t own) {
        const uint32_t number = block_.index() + own * block_.count();
        const Row* row = &arguments_.row(0);
        while (number >= row->first_lane + row->lanes) ++row;
        Context context(block_, shared_, *reinterpret_cast<DeviceState*>(block_.reach(row->state, sizeof(DeviceState))),
                        program_of(*row), number - row->first_lane, row->lanes);
        const Lane lane(context);

        const bool is_new = shared_.lives[own] == Life::unborn;
        if (is_new || count_ > 1) lane.load();
        if (is_new) lane.begin();
        const Turn turn = lane.take_turn();
        if (turn == Turn::over) --left_;
        if (turn != Turn::over && count_ > 1) lane.save();
        if (is_new || turn == Turn::over)
            block_.one([&] { shared_.lives[own] = turn == Turn::over ? Life::over : Life::running; });
        return turn;
    }

    COMM_GPU_INLINE const Program& program_of(const Row& row) {
        const auto* const words = reinterpret_cast<const uint64_t*>(row.program < sizeof arguments_.payload
                                                                        ? arguments_.payload + row.program
                                                                        : block_.reach(row.program, row.program_bytes));
        if (row.program_bytes > sizeof shared_.program) return *reinterpret_cast<const Program*>(words);
        if (copied_ != &row)
            block_.each(row.program_bytes / sizeof *words, [&](uint32_t word) { shared_.program[word] = words[word]; });
        copied_ = &row;
        return *reinterpret_cast<const Program*>(shared_.program);
    }

    const Block& block_;
    BlockState& shared_;
    const KernelArguments& arguments_;
    const Row* copied_ = nullptr;  // whose program is in shared memory
    uint32_t count_;
    uint32_t left_;
};

}  // namespace comm::gpu::kernel
