// A call whose buffers libcomm cannot simply be given, or that is not done when libcomm's function returns. Buffers are
// staged, which is to say copied to or from contiguous host memory, by each rank for itself.
#pragma once

#include <span>

#include "communicator.hpp"

namespace comm::mpi {

// The input or the output of a call.
struct Side {
    explicit Side(std::span<const Block> its_blocks);

    std::span<const Block> blocks;
    std::byte* data = nullptr;  // what libcomm is given
    size_t reach = 0;           // from there to the end of the highest block
    size_t bytes = 0;           // of all blocks
    bool ascending = true;      // each block lies above the one before
    bool staged = false;        // then they lie packed, in order
};

class Staging {
public:
    Staging(std::shared_ptr<Counterpart> counterpart, Side& input, Side& output);
    Staging(const Staging&) = delete;
    ~Staging() { comm_request_free(request_); }

    // Puts the libcomm call that follows in a group, so that it gives a request.
    void begin_group(bool on_stream);
    [[nodiscard]] void* stream() const { return stream_; }
    // Takes that call's status.
    void end_call(comm_status_t status);

    // Whether it has ended, for better or worse, within that time.
    [[nodiscard]] bool ends_within(double seconds) const;
    // Once it has: throws its failure, or delivers the staged output.
    void finish() const;

private:
    std::shared_ptr<Counterpart> counterpart_;
    std::unique_ptr<std::byte[]> input_;
    std::unique_ptr<std::byte[]> output_;
    std::vector<Block> staged_outputs_;
    bool grouped_ = false;
    void* stream_ = nullptr;
    comm_request_t request_ = nullptr;
};

// These mark the sides that must be staged: because buffers overlap, and because of where CUDA says they are.
void stage_overlaps(Side& input, Side& output, bool in_place);
// `device` is that of the libcomm communicator. Returns whether the call will be ordered on a stream.
bool stage_for_cuda(Communicator& communicator, int device, Side& input, Side& output);

}  // namespace comm::mpi
