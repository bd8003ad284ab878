// A libcomm communicator that serves MPI: a thread that waits in it keeps the MPI beneath moving.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "cuda.hpp"

namespace comm::mpi {

// Lets the MPI beneath move its messages on. A peer may need one of them before it can join a collective.
void progress_mpi();

class Counterpart {
public:
    // `name` may be null, here and below.
    static std::shared_ptr<Counterpart> init(const comm_bootstrap_t& bootstrap, int device, const char* name);
    // A last owner may let go of one inside MPI, where nothing may wait, so that only puts it aside. This destroys
    // those, and logs their errors.
    static void destroy_unused();
    // The same in MPI_Finalize. It returns the class of the first error that comes to light there.
    static int destroy_remaining();

    explicit Counterpart(comm_t comm);
    Counterpart(const Counterpart&) = delete;

    [[nodiscard]] comm_t comm() const { return comm_; }
    [[nodiscard]] int device() const { return device_; }
    // Only with a device.
    [[nodiscard]] void* stream() const { return stream_->handle(); }

    // One with the same ranks, ordered by `key`.
    std::shared_ptr<Counterpart> split(int key, const char* name);
    // One with these ranks, which are sorted. The others take no part.
    [[nodiscard]] std::shared_ptr<Counterpart> subset(std::span<const int> ranks) const;
    // One with the same ranks, in a job of its own: a job chooses cards and algorithms for the GPUs that it starts
    // with.
    std::shared_ptr<Counterpart> on_device(int device, const char* name);

    // Collective.
    [[nodiscard]] bool on_any_rank(bool here) const;

    void begin_call() { turns_ = 0; }

private:
    static std::shared_ptr<Counterpart> adopt(comm_t comm);
    // The wait hook.
    void take_turn();
    bool has_slept();

    comm_t comm_;
    int device_;
    unsigned turns_ = 0;  // of the wait hook, in this call
    std::chrono::steady_clock::time_point last_turn_;
    long sleeps_ = 0;
    std::optional<cuda::Stream> stream_;
};

}  // namespace comm::mpi
