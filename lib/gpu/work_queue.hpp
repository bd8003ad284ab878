#pragma once

#include <comm/comm.h>

#include <deque>
#include <vector>

#include "lib/base/bytes.hpp"
#include "lib/gpu/monitor.hpp"
#include "lib/gpu/weight.hpp"

namespace comm::gpu {

// The host's end of the ring of commands, by which it has a running kernel copy and reduce. A command may use what an
// earlier one wrote; anyone else must wait for a ticket. Nothing here blocks or calls CUDA.
class WorkQueue {
public:
    using Ticket = uint64_t;

    explicit WorkQueue(const Monitor& monitor) : monitor_(monitor) {}

    // At most 4 GiB, of memory that the GPU reaches.
    void copy(std::byte* to, Bytes from);
    void reduce(MutableBytes to, std::span<const std::byte* const> operands, comm_dtype_t dtype, comm_op_t op,
                Division division);
    // For the commands until it is called again.
    void weigh(std::optional<Weight> weight) { weight_ = weight; }

    // See kernel::Command. The lanes' own steps follow all commands before an `open`.
    void open(uint64_t ticks) { control(kernel::Command::Kind::open, ticks, ticket()); }
    void skip() { control(kernel::Command::Kind::skip, 0, 0); }
    void close() { control(kernel::Command::Kind::close, 0, 0); }

    // For all commands so far.
    [[nodiscard]] Ticket ticket() const { return issued_ + backlog_words_; }
    // As of the last `advance`.
    [[nodiscard]] bool done(Ticket ticket) const { return completed_ >= ticket; }
    [[nodiscard]] bool idle() const { return done(ticket()); }
    // Hears from the GPU, and says whether it has moved.
    bool advance();

private:
    // A command that some lane may not have finished.
    struct Recent {
        Ticket end;
        Bytes to;
        std::vector<const std::byte*> operands;
    };

    void transfer(kernel::Command command, MutableBytes to, std::span<const std::byte* const> operands);
    [[nodiscard]] Ticket latest_conflict(Bytes to, std::span<const std::byte* const> operands) const;
    void control(kernel::Command::Kind kind, uint64_t to, Ticket after);
    void issue(const kernel::Command& command, std::span<const std::byte* const> operands);
    [[nodiscard]] bool is_weighted(const std::byte* operand) const;
    void fill_ring();

    const Monitor& monitor_;
    uint64_t issued_ = 0;
    uint64_t completed_ = 0;
    std::deque<uint64_t> backlog_;  // commands that the ring has no room for, each after its length
    uint64_t backlog_words_ = 0;
    std::array<Recent, 16> recent_{};  // the latest, in a ring
    size_t transfers_ = 0;
    std::optional<Weight> weight_;
};

}  // namespace comm::gpu
