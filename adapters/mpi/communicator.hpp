// What the adapter keeps for an MPI communicator, from its first blocking collective until it is freed.
#pragma once

#include <vector>

#include "block.hpp"
#include "counterpart.hpp"

namespace comm::mpi {

class Communicator {
public:
    // Null if its calls are passed on, which all its ranks find alike. The first time, it is collective.
    static Communicator* of(Comm handle);
    // Null too if it has had no blocking collective yet.
    static Communicator* existing(Comm handle);
    // Whose handler gets the error of a request on it, which may outlive it.
    static Comm for_errors(Comm handle) { return existing(handle) != nullptr ? handle : pmpi.comm_world; }

    Communicator() = default;
    Communicator(Comm handle, std::shared_ptr<Counterpart> counterpart);

    [[nodiscard]] Comm handle() const { return handle_; }
    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return size_; }
    [[nodiscard]] const std::shared_ptr<Counterpart>& counterpart() const { return counterpart_; }
    // For reductions through MPI_Reduce_local, which must run on the caller's thread: one with GPUs has another.
    [[nodiscard]] const std::shared_ptr<Counterpart>& counterpart_without_gpus() const {
        return before_gpus_ ? before_gpus_ : counterpart_;
    }
    // Whether buffers can only be host memory.
    [[nodiscard]] bool without_cuda() const { return without_cuda_; }

    void begin_blocking_call() {
        if (--calls_until_upkeep_ == 0) upkeep();
        counterpart_->begin_call();
    }

    // In its place, for a blocking call that needs no upkeep and can only have host memory.
    [[nodiscard]] bool allows_shortcut() const { return without_cuda_ && calls_until_upkeep_ > 1; }
    comm_t begin_shortcut() {
        --calls_until_upkeep_;
        counterpart_->begin_call();
        return counterpart_->comm();
    }

    // After this, libcomm's progress thread may run any of its calls, and that thread must not call MPI.
    void note_non_blocking_call() { has_progress_thread_ = true; }
    [[nodiscard]] bool has_progress_thread() const { return has_progress_thread_; }

    void note_gpu_buffer(int device) { device_of_buffers_ = device; }

    // Collective. One for a persistent request, since ranks may start those in any order.
    [[nodiscard]] std::unique_ptr<Communicator> duplicate() const;

    // An uneven collective's block for each rank. They are kept only to save allocations.
    struct Blocks {
        std::vector<Block> blocks;
        std::vector<size_t> counts;
        std::vector<size_t> offsets;
    };
    Blocks inputs;
    Blocks outputs;

private:
    [[gnu::cold]] static Communicator* make(Comm handle);
    [[gnu::cold]] void upkeep();
    void move_to_gpus_if_used();

    std::shared_ptr<Counterpart> counterpart_;  // null if its calls are passed on
    std::shared_ptr<Counterpart> before_gpus_;
    Comm handle_ = {};
    int rank_ = 0;
    int size_ = 0;
    unsigned calls_until_upkeep_ = 0;
    unsigned upkeep_interval_ = 1;
    int device_of_buffers_ = COMM_HOST;
    bool without_cuda_ = true;
    bool may_move_to_gpus_ = false;
    bool has_progress_thread_ = false;
};

inline const Immortal<Registry<Comm, Communicator>> communicators;

inline Communicator* Communicator::of(Comm handle) {
    Communicator* const known = communicators->find_fast(handle);
    return known == nullptr ? make(handle) : known->counterpart_ ? known : nullptr;
}

}  // namespace comm::mpi
