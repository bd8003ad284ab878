// Calls that are ordered on CUDA streams.
#pragma once

#include "lib/communicator/communicator.hpp"

namespace comm {

// One communicator's calls in a group.
struct Share {
    Communicator* communicator;
    std::vector<Call*> calls;
};

// For a communicator with a device: finds out whether the call is ordered on its stream and whether its buffers are on
// the GPU, and refuses what cannot work.
void place_call(Communicator& communicator, Call& call);

// For one without: refuses the only GPU memory that it can know without CUDA, that of the pool.
inline void refuse_gpu_memory(const Hold& hold) {
    if (hold && hold->on_gpu() != nullptr) [[unlikely]] {
        throw Error(COMM_ERR_ARGUMENT,
                    "a buffer is on a GPU, but the communicator has no device (choose one before init)");
    }
}

// Submits the shares, each of which has a call that is ordered, and queues their kernels. A failure breaks the
// communicators, which fails the calls; the first is returned.
std::optional<Error> submit_on_streams(std::span<const Share> shares) noexcept;

}  // namespace comm
