// What all parts of a running lane see.
//
// `Block` stands for the hardware, so that tests can run the kernel on the host; lib/gpu/cuda/kernel.cu lists what it
// offers. All of a block's threads run the same code. They change shared memory only inside `each`, `any`, `one` and
// `shared_out`, which begin and end with a barrier, so they take the same branches outside. With those barriers, one
// thread's acquire or release covers its whole block.
#pragma once

#include "lib/gpu/kernel/program.hpp"

namespace comm::gpu::kernel {

using gpu_kernels::Pack;
using gpu_kernels::Share;
using gpu_kernels::Tile;
using gpu_kernels::Transfer;
using gpu_kernels::View;

// Who may be at the other end of a release or an acquire: a lane of this GPU, or anyone.
enum class Scope : uint8_t { gpu, system };

// The transfers that a lane makes in one go, each of one piece.
struct Batch {
    struct Move {
        Transfer transfer;
        uint64_t length;  // of the whole step or message, which its flag carries
        bool blocked;
    };
    // Beside each view.
    struct Port {
        enum class Kind : uint8_t { none, in, out };

        Kind kind;
        uint8_t place;
        uint16_t move;
    };

    uint32_t move_count;
    uint32_t view_count;
    Move moves[Half::most_steps];
    View views[Half::most_operands];
    Port ports[Half::most_operands];
};

// A block's shared memory.
struct BlockState {
    enum class Life : uint8_t { unborn, running, over };

    Sequences sequences;
    LaneState lane;
    Batch batch;
    bool holds_half;  // whether `batch` is still that of the collectives' cursor
    Command command;
    uint64_t word;  // from one thread to all
    Life lives[KernelArguments::most_rows * most_lanes];
    // A copy, since every acquire empties the cache, and a long one would then come across PCIe again.
    uint64_t program[4096];
    union {
        Pack unpacked[Geometry::unpacked_bytes / sizeof(Pack)];
        View operands[gpu_kernels::most_operands + 1];  // of a command
    };
};

template <class Block>
struct Context {
    COMM_GPU_INLINE Context(const Block& its_block, BlockState& its_shared, DeviceState& its_device,
                            const Program& its_program, uint32_t its_index, uint32_t all_lanes)
        : block(its_block),
          shared(its_shared),
          device(its_device),
          program(its_program),
          index(its_index),
          lanes(all_lanes) {}

    template <class Object>
    [[nodiscard]] COMM_GPU_INLINE Object& at(uint64_t address) const {
        return *reinterpret_cast<Object*>(block.reach(address, sizeof(Object)));
    }

    // Lane 0 speaks for the launch, and waits for no other lane unless the collectives depend on each other.
    [[nodiscard]] COMM_GPU_INLINE bool leads() const { return index == 0; }
    [[nodiscard]] COMM_GPU_INLINE LaneState& lane() const { return shared.lane; }
    [[nodiscard]] COMM_GPU_INLINE const Sequences& before() const { return shared.sequences; }
    [[nodiscard]] COMM_GPU_INLINE const Setup& setup() const { return shared.sequences.setup; }
    [[nodiscard]] COMM_GPU_INLINE uint32_t places() const { return setup().geometry.places; }
    [[nodiscard]] COMM_GPU_INLINE PinnedState& pinned() const { return at<PinnedState>(setup().pinned); }
    [[nodiscard]] COMM_GPU_INLINE ArenaFlags& flags_of(uint32_t place) const {
        return at<ArenaFlags>(setup().arenas[place]);
    }
    [[nodiscard]] COMM_GPU_INLINE ArenaFlags& own_flags() const { return flags_of(setup().place); }

    // What the host wrote before a word is visible once that is, and the other way round.
    static COMM_GPU_INLINE uint64_t hear(const uint64_t& word) { return Block::template acquire<Scope::system>(word); }
    static COMM_GPU_INLINE void tell(uint64_t& word, uint64_t value) {
        Block::template release<Scope::system>(word, value);
    }
    // The same among the lanes.
    static COMM_GPU_INLINE uint64_t observe(const uint64_t& word) { return Block::template acquire<Scope::gpu>(word); }
    static COMM_GPU_INLINE void publish(uint64_t& word, uint64_t value) {
        Block::template release<Scope::gpu>(word, value);
    }

    [[nodiscard]] COMM_GPU_INLINE bool all_lanes_reached(const uint64_t* counts, uint64_t least) const {
        return !block.any(lanes, [&](uint32_t other) { return other != index && observe(counts[other]) < least; });
    }

    // With 0 `bytes` the word is the weight itself, and otherwise its address, of any alignment.
    [[nodiscard]] COMM_GPU_INLINE uint64_t weight(uint64_t word, uint32_t bytes) const {
        if (bytes == 0) return word;
        const Pack pack = gpu_kernels::load_narrowly<Block>(block.reach(word, bytes), bytes);
        return uint64_t{pack.words[1]} << 32 | pack.words[0];
    }

    const Block& block;
    BlockState& shared;
    DeviceState& device;
    const Program& program;
    uint32_t index;
    uint32_t lanes;
    bool listening = false;  // in this turn, to words that cost a trip across PCIe
};

}  // namespace comm::gpu::kernel
