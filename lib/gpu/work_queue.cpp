#include "lib/gpu/work_queue.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "lib/base/error.hpp"
#include "lib/reduce/types.hpp"

namespace comm::gpu {

using kernel::Command;

void WorkQueue::copy(std::byte* to, Bytes from) {
    if (from.empty()) return;
    const std::array source{from.data()};
    if (is_weighted(from.data())) return reduce({to, from.size()}, source, weight_->dtype, COMM_SUM, {});
    Command command{};
    command.kind = Command::Kind::copy;
    transfer(command, {to, from.size()}, source);
}

void WorkQueue::reduce(MutableBytes to, std::span<const std::byte* const> operands, comm_dtype_t dtype, comm_op_t op,
                       Division division) {
    if (operands.size() > gpu_kernels::most_operands) {
        throw Error(COMM_ERR_UNSUPPORTED, "a GPU reduces at most {} operands at once (unset COMM_ALGORITHM)",
                    gpu_kernels::most_operands);
    }
    Command command{};
    command.kind = Command::Kind::reduce;
    command.division = division;
    command.dtype = static_cast<uint8_t>(gpu_kernels::reduced_as(dtype, op));
    command.op = static_cast<uint8_t>(op);
    if (weight_) {
        command.weight = weight_->word;
        command.weight_bytes = weight_->bytes;
    }
    transfer(command, to, operands);
}

void WorkQueue::transfer(Command command, MutableBytes to, std::span<const std::byte* const> operands) {
    command.to = reinterpret_cast<uint64_t>(to.data());
    command.bytes = static_cast<uint32_t>(to.size());
    command.operands = static_cast<uint32_t>(operands.size());
    command.after = latest_conflict(to, operands);
    issue(command, operands);
    Recent& slot = recent_[transfers_++ % recent_.size()];
    slot.end = ticket();
    slot.to = to;
    slot.operands.assign(operands.begin(), operands.end());
}

// Lanes keep in step only where one command touches what another writes, or that may have been forgotten.
WorkQueue::Ticket WorkQueue::latest_conflict(Bytes to, std::span<const std::byte* const> operands) const {
    const auto overlaps_any = [](Bytes written, std::span<const std::byte* const> starts, size_t bytes) {
        return std::ranges::any_of(starts, [&](const std::byte* start) { return overlap(written, {start, bytes}); });
    };
    Ticket latest = recent_[transfers_ % recent_.size()].end;
    for (const Recent& other : recent_) {
        if (other.end <= std::max(latest, completed_)) continue;
        if (overlap(to, other.to) || overlaps_any(other.to, operands, to.size()) ||
            overlaps_any(to, other.operands, other.to.size()))
            latest = other.end;
    }
    return done(latest) ? 0 : latest;
}

void WorkQueue::control(Command::Kind kind, uint64_t to, Ticket after) {
    Command command{};
    command.kind = kind;
    command.to = to;
    command.after = done(after) ? 0 : after;
    issue(command, {});
}

bool WorkQueue::is_weighted(const std::byte* operand) const { return weight_ && overlap(weight_->input, {operand, 1}); }

void WorkQueue::issue(const Command& command, std::span<const std::byte* const> operands) {
    backlog_.push_back(Command::words + operands.size());
    backlog_words_ += backlog_.back();
    for (const uint64_t word : std::bit_cast<std::array<uint64_t, Command::words>>(command)) backlog_.push_back(word);
    for (const std::byte* const operand : operands)
        backlog_.push_back(reinterpret_cast<uint64_t>(operand) | (is_weighted(operand) ? Command::weighted : 0));
    fill_ring();
}

void WorkQueue::fill_ring() {
    kernel::PinnedState& pinned = monitor_.pinned();
    constexpr size_t size = kernel::PinnedState::ring_size;
    while (!backlog_.empty() && issued_ + backlog_.front() - completed_ <= size) {
        const uint64_t length = backlog_.front();
        for (uint64_t word = 1; word <= length; ++word) pinned.ring[issued_++ % size] = backlog_[word];
        backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<ptrdiff_t>(length + 1));
        backlog_words_ -= length;
        tell(pinned.issued, issued_);
    }
}

bool WorkQueue::advance() {
    if (idle()) return false;
    const uint64_t completed = std::min(monitor_.commands(), issued_);
    if (completed <= completed_) return false;
    completed_ = completed;
    fill_ring();
    return true;
}

}  // namespace comm::gpu
