// One MPI collective on its way to libcomm.
#pragma once

#include "reduction.hpp"
#include "staging.hpp"

namespace comm::mpi {

struct Buffers {
    const std::byte* input;
    std::byte* output;
};

class Call {
public:
    enum class Mode {
        blocking,
        non_blocking,
        trial,  // only finds out whether a non-blocking call would be taken
    };

    Call(Communicator& communicator, Mode mode) : communicator_(communicator), mode_(mode) {}

    [[nodiscard]] int rank() const { return communicator_.rank(); }
    [[nodiscard]] int size() const { return communicator_.size(); }
    [[nodiscard]] comm_t comm() const { return counterpart()->comm(); }
    [[nodiscard]] void* stream() const { return staging_ ? staging_->stream() : nullptr; }

    [[nodiscard]] bool is_root(int root) const {
        if (root < 0 || root >= size()) fail(err_root);
        return root == rank();
    }

    // These two decide whether to go on, from what the standard makes alike on all ranks.
    [[nodiscard]] bool takes(size_t bytes) {
        // Below these, the hand-over to the progress thread costs more than libcomm saves.
        would_take_ = bytes >= (reduces_ ? 256 << 10 : 4 << 20);
        return mode_ != Mode::trial;
    }
    [[nodiscard]] bool takes(const Reduction& reduction) {
        reduces_ = true;
        if (reduction.native()) return true;
        through_mpi_ = true;
        return reduction.defined() && mode_ == Mode::blocking && !communicator_.has_progress_thread();
    }
    [[nodiscard]] bool would_take() const { return would_take_; }

    // Where libcomm finds the blocks. It works in place if the smaller lies `offset` bytes into the larger.
    Buffers place(const Block& input, const Block& output, size_t offset = 0);

    // For an uneven collective. `block_of(rank)` gives the blocks of a side that has one for each rank.
    template <class BlockOf>
    std::span<const Block> inputs(BlockOf block_of) {
        return list(communicator_.inputs, block_of);
    }
    template <class BlockOf>
    std::span<const Block> outputs(BlockOf block_of) {
        return list(communicator_.outputs, block_of);
    }
    // Also sets the counts and offsets below, in bytes.
    Buffers place(std::span<const Block> input, std::span<const Block> output, bool in_place);
    [[nodiscard]] const size_t* input_counts() const { return communicator_.inputs.counts.data(); }
    [[nodiscard]] const size_t* input_offsets() const { return communicator_.inputs.offsets.data(); }
    [[nodiscard]] const size_t* output_counts() const { return communicator_.outputs.counts.data(); }
    [[nodiscard]] const size_t* output_offsets() const { return communicator_.outputs.offsets.data(); }
    // Room for counts that the caller fills in itself.
    std::span<size_t> count_for_each_rank() {
        communicator_.inputs.counts.resize(static_cast<size_t>(size()));
        return communicator_.inputs.counts;
    }

    // Takes the status of libcomm's function, and completes a blocking call. It returns true, for "taken".
    bool made(comm_status_t status);

    // Of a non-blocking call.
    std::unique_ptr<Staging> release() { return std::move(staging_); }

private:
    [[nodiscard]] const std::shared_ptr<Counterpart>& counterpart() const {
        return through_mpi_ ? communicator_.counterpart_without_gpus() : communicator_.counterpart();
    }

    // Decides where libcomm finds each side. `in_place` if they overlap in the one way that it allows.
    void arrange(Side& input, Side& output, bool in_place);

    template <class BlockOf>
    std::span<const Block> list(Communicator::Blocks& side, BlockOf block_of) const {
        side.blocks.clear();
        for (int peer = 0; peer < size(); ++peer) side.blocks.push_back(block_of(peer));
        return side.blocks;
    }

    Communicator& communicator_;
    Mode mode_;
    bool reduces_ = false;
    bool through_mpi_ = false;  // it reduces with MPI_Reduce_local
    bool would_take_ = false;
    std::unique_ptr<Staging> staging_;
};

}  // namespace comm::mpi
