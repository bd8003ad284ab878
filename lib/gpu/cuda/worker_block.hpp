// The worker kernel, as one of its blocks runs it. It carries out the ring's commands in order, each after all blocks
// have finished the one before, until its launch is released.
//
// `Block` stands for the hardware (see worker.cu), so that tests can run this file on the host.
#pragma once

#include "lib/gpu/work_ring.hpp"
#include "lib/reduce/gpu_kernels.hpp"

namespace comm::gpu {

static_assert(Command::most_operands <= gpu_kernels::most_operands);

enum class Turn : uint8_t { idle, busy, over };

// In the block's shared memory.
struct BlockState {
    static constexpr size_t longest_command = Command::words + Command::most_operands;

    uint64_t position;
    uint64_t issued;
    Turn turn;
    uint64_t words[longest_command];
    const unsigned char* operands[Command::most_operands];
};

template <class Block>
class WorkerBlock {
public:
    COMM_GPU_INLINE WorkerBlock(const Block& block, BlockState& state, const LaunchArguments& arguments)
        : block_(block),
          state_(state),
          ring_(*reinterpret_cast<WorkRing*>(block.reach(arguments.ring, sizeof(WorkRing)))),
          counters_(*reinterpret_cast<BlockCounters*>(block.reach(arguments.counters, sizeof(BlockCounters)))),
          launch_(arguments.launch) {}

    // However late a block starts, no command has completed without it.
    COMM_GPU_INLINE void enter() {
        block_.one_thread([&] {
            state_.position = state_.issued = Block::acquire(counters_.completed);
            if (block_.index() == 0) Block::release(ring_.started, launch_);
        });
    }

    COMM_GPU_INLINE Turn take_turn() {
        block_.one_thread([&] { state_.turn = look(); });
        if (state_.turn != Turn::busy) return state_.turn;
        const Command command = fetch();
        block_.every_thread([&](size_t thread) { execute(command, thread); });
        block_.one_thread([&] { arrive(command); });
        return Turn::busy;
    }

private:
    COMM_GPU_INLINE Turn look() {
        if (state_.position == state_.issued) {
            // In this order, since the host issues nothing more for a launch that it has released.
            const bool released = Block::acquire(ring_.released) >= launch_;
            state_.issued = Block::acquire(ring_.issued);
            if (state_.position == state_.issued) return released ? Turn::over : Turn::idle;
        }
        return Block::acquire(counters_.completed) == state_.position ? Turn::busy : Turn::idle;
    }

    // Reads as much as the command could be, which saves a round trip for its length.
    COMM_GPU_INLINE Command fetch() {
        block_.every_thread([&](size_t thread) {
            const size_t ready = state_.issued - state_.position;
            for (size_t i = thread; i < ready && i < BlockState::longest_command; i += block_.threads()) {
                state_.words[i] = ring_.words[(state_.position + i) % WorkRing::size];
            }
        });
        Command command;
        __builtin_memcpy(&command, state_.words, sizeof command);
        block_.every_thread([&](size_t thread) {
            for (size_t i = thread; i < command.operands; i += block_.threads()) {
                state_.operands[i] = block_.reach(state_.words[Command::words + i], command.bytes);
            }
        });
        return command;
    }

    COMM_GPU_INLINE void execute(const Command& command, size_t thread) {
        const gpu_kernels::Share share{block_.index() * block_.threads() + thread, block_.count() * block_.threads()};
        unsigned char* const to = block_.reach(command.to, command.bytes);
        if (!command.reduces) return gpu_kernels::copy(to, state_.operands[0], command.bytes, share);
        gpu_kernels::reduce_as(
            static_cast<comm_dtype_t>(command.dtype),
            {to, state_.operands, command.operands, command.bytes, arithmetic::reinterpret<Division>(command.division),
             static_cast<comm_op_t>(command.op)},
            share);
    }

    // The last block to arrive has acquired what all the others wrote, and passes it on.
    COMM_GPU_INLINE void arrive(const Command& command) {
        state_.position += Command::words + command.operands;
        if (Block::increment(counters_.arrived) < block_.count()) return;
        Block::release(counters_.arrived, 0);
        Block::release(ring_.completed, state_.position);
        Block::release(counters_.completed, state_.position);
    }

    const Block& block_;
    BlockState& state_;
    WorkRing& ring_;
    BlockCounters& counters_;
    uint64_t launch_;
};

}  // namespace comm::gpu
