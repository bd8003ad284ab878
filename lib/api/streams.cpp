#include "lib/api/streams.hpp"

#include <algorithm>

#include "lib/gpu/stream_queue.hpp"

namespace comm {
namespace {

using gpu::Residence;

StreamQueue& rides_of(const Share& share) { return *share.communicator->rides(); }

// What shares one GPU's kernel.
struct Launch {
    std::vector<gpu::Ride> rides;
    std::vector<void*> streams;
};

void book(const Share& share, Launch& launch) {
    const uint64_t number = rides_of(share).book();
    launch.rides.push_back({&rides_of(share).workspace(), number});
    for (Call* const call : share.calls) {
        if (!call->ordered) continue;
        call->ride = number;
        if (std::ranges::find(launch.streams, call->stream) == launch.streams.end()) {
            launch.streams.push_back(call->stream);
        }
    }
}

// In the order of their addresses, since another thread's group may have the same communicators.
std::vector<std::unique_lock<std::mutex>> lock_bookings(std::span<const Share> shares) {
    std::vector<std::mutex*> mutexes;
    for (const Share& share : shares) mutexes.push_back(&rides_of(share).booking());
    std::ranges::sort(mutexes);
    std::vector<std::unique_lock<std::mutex>> locks;
    locks.reserve(mutexes.size());
    for (std::mutex* const mutex : mutexes) locks.emplace_back(*mutex);
    return locks;
}

}  // namespace

void place_call(Communicator& communicator, Call& call) {
    StreamQueue& rides = *communicator.rides();
    gpu::Workspace& workspace = rides.workspace();
    std::vector<Residence> residences;
    const bool message = is_message(call.signature.verb);
    if (!call.input.empty()) residences.push_back(workspace.residence(call.input.data(), message ? "buffer" : "send"));
    if (!call.output.empty())
        residences.push_back(workspace.residence(call.output.data(), message ? "buffer" : "recv"));
    if (call.staging && call.staging->weight_at != nullptr) {
        residences.push_back(workspace.residence(call.staging->weight_at, "weight"));
    }
    const auto any = [&](Residence residence) { return std::ranges::find(residences, residence) != residences.end(); };

    call.ordered = call.stream != nullptr || any(Residence::gpu) || any(Residence::pinned);
    if (call.ordered) workspace.check_stream(call.stream);
    if (!any(Residence::gpu)) return;
    if (any(Residence::pageable)) {
        throw Error(COMM_ERR_ARGUMENT,
                    "one of the call's buffers is on the GPU, which cannot reach another: pin that, or move it there");
    }
    call.gpu = &rides;
    if (message) return;
    const size_t staged = call.staging ? InputCopy::room_for(call) : 0;
    const size_t scheduled = communicator.engine().scratch_for(call);
    const std::scoped_lock lock(rides.booking());
    std::byte* const scratch = workspace.scratch(staged + scheduled);
    if (call.staging) call.staging->gpu_room = scratch;
    call.scratch = scratch + staged;
}

// Calls go to their engines first: CUDA may block behind a kernel that is queued, which must not be waiting for us.
std::optional<Error> submit_on_streams(std::span<const Share> shares) noexcept {
    size_t submitted = 0;
    const auto submit_the_rest = [&] {
        for (; submitted < shares.size(); ++submitted) {
            shares[submitted].communicator->engine().submit(shares[submitted].calls, std::nullopt);
        }
    };
    std::vector<std::unique_lock<std::mutex>> locks;
    try {
        locks = lock_bookings(shares);
        std::map<int, Launch> launches;
        for (const Share& share : shares) book(share, launches[rides_of(share).workspace().ordinal()]);
        submit_the_rest();
        for (const auto& [ordinal, launch] : launches) gpu::launch(launch.rides, launch.streams);
    } catch (...) {
        const Error error = current_error();
        for (const Share& share : shares) share.communicator->fail(error, "to queue a call");
        submit_the_rest();
    }
    for (const Share& share : shares) {
        if (share.communicator->control().broken()) return share.communicator->engine().failure();
    }
    return {};
}

}  // namespace comm
