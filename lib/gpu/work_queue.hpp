#pragma once

#include <comm/comm.h>

#include <atomic>
#include <deque>

#include "lib/base/bytes.hpp"
#include "lib/gpu/work_ring.hpp"
#include "lib/reduce/division.hpp"

namespace comm::gpu {

// The host's end of the ring: it has the worker kernel copy and reduce. Commands run in order, so one may use what an
// earlier one wrote; anyone else must wait for a ticket. Nothing here blocks or calls CUDA.
class WorkQueue {
public:
    using Ticket = uint64_t;

    explicit WorkQueue(WorkRing& ring) : ring_(ring), issued_(ring.issued), completed_(issued_) {}

    // Only during a launch, on memory that the GPU reaches.
    void copy(std::byte* to, Bytes from);
    // The first bytes of `value`.
    void store(MutableBytes to, uint64_t value);
    void reduce(MutableBytes to, std::span<const std::byte* const> operands, comm_dtype_t dtype, comm_op_t op,
                Division division);

    // For all commands so far.
    [[nodiscard]] Ticket ticket() const { return issued_ + backlog_words_; }
    // As of the last `advance`.
    [[nodiscard]] bool done(Ticket ticket) const { return completed_ >= ticket; }
    [[nodiscard]] bool idle() const { return done(ticket()); }
    // Hears from the GPU, and says whether it has moved.
    bool advance();

    [[nodiscard]] bool started(uint64_t launch) const {
        return std::atomic_ref(ring_.started).load(std::memory_order_acquire) >= launch;
    }
    // Lets the stream go on, once the commands in the ring have run.
    void release(uint64_t launch) { std::atomic_ref(ring_.released).store(launch, std::memory_order_release); }
    // The same for every launch that is or will be queued.
    void abort();

private:
    void issue(const Command& command, std::span<const std::byte* const> operands);
    void fill_ring();

    WorkRing& ring_;
    uint64_t issued_;
    uint64_t completed_;
    std::deque<uint64_t> backlog_;  // commands that the ring has no room for, each after its length
    uint64_t backlog_words_ = 0;
};

}  // namespace comm::gpu
