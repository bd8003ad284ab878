// A lane's share of what the host asks for, to move data between the call's buffers and the network's frames. Each lane
// takes the commands in order at its own pace, and waits for the others only where a command says so.
#pragma once

#include "lib/gpu/kernel/collectives.hpp"

namespace comm::gpu::kernel {

template <class Block>
class Commands {
public:
    COMM_GPU_INLINE explicit Commands(const Context<Block>& context)
        : context_(context), block_(context.block), lane_(context.lane()), command_(context.shared.command) {}

    // Says whether it has carried out one.
    [[nodiscard]] COMM_GPU_INLINE bool advance() const {
        if (lane_.commands >= lane_.issued) return false;
        fetch();
        const bool waits = command_.after > context_.before().commands;
        if (waits && !context_.all_lanes_reached(context_.device.commands, command_.after)) return false;
        if (command_.operands > 0) transfer();
        block_.one([&] {
            if (command_.kind == Command::Kind::open) lane_.opened = command_.to;
            if (command_.kind == Command::Kind::skip) Collectives(context_).skip();
            if (command_.kind == Command::Kind::close) lane_.closed = true;
            lane_.commands += Command::words + command_.operands;
            lane_.attentive = true;
            if (context_.lanes > 1) context_.publish(context_.device.commands[context_.index], lane_.commands);
        });
        return true;
    }

private:
    [[nodiscard]] COMM_GPU_INLINE uint64_t word(uint32_t index) const {
        return Block::load(context_.pinned().ring[(lane_.commands + index) % PinnedState::ring_size]);
    }

    // One trip across PCIe brings the command and its first operands.
    static constexpr uint32_t fetched_operands = 26;

    COMM_GPU_INLINE void fetch() const {
        block_.each(Command::words + fetched_operands, [&](uint32_t index) {
            if (index >= lane_.issued - lane_.commands) return;
            const uint64_t value = word(index);
            if (index < Command::words) {
                __builtin_memcpy(reinterpret_cast<unsigned char*>(&command_) + index * sizeof value, &value,
                                 sizeof value);
            } else {
                __builtin_memcpy(&context_.shared.operands[index - Command::words].start, &value, sizeof value);
            }
        });
    }

    COMM_GPU_INLINE void transfer() const {
        View* const views = context_.shared.operands;
        Transfer& job = context_.shared.batch.moves[0].transfer;
        block_.each(command_.operands + 1, [&](uint32_t index) {
            if (index < command_.operands) {
                const uint64_t address = index < fetched_operands ? reinterpret_cast<uint64_t>(views[index].start)
                                                                  : word(Command::words + index);
                views[index] = {block_.reach(address & ~Command::weighted, command_.bytes), 0,
                                (address & Command::weighted) != 0 ? 1U : 0U};
                return;
            }
            views[index] = {block_.reach(command_.to, command_.bytes), 0, 0};
            context_.shared.holds_half = false;
            job = {.views = views,
                   .weight = context_.weight(command_.weight, command_.weight_bytes),
                   .division = command_.division,
                   .tile = {1, command_.bytes, command_.bytes},
                   .sources = static_cast<uint16_t>(command_.operands),
                   .targets = 1,
                   .reduces = command_.kind == Command::Kind::reduce,
                   .dtype = command_.dtype,
                   .op = command_.op};
        });
        block_.shared_out(1, false, [&](uint32_t, Share share) {
            gpu_kernels::transfer<Block>(job,
                                         {context_.index * share.stride + share.first, context_.lanes * share.stride});
            return false;
        });
    }

    const Context<Block>& context_;
    const Block& block_;
    LaneState& lane_;
    Command& command_;
};

}  // namespace comm::gpu::kernel
