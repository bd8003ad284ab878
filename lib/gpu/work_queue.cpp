#include "lib/gpu/work_queue.hpp"

#include <array>
#include <bit>
#include <utility>

#include "lib/base/error.hpp"

namespace comm::gpu {

void WorkQueue::copy(std::byte* to, Bytes from) {
    if (from.empty()) return;
    issue({reinterpret_cast<uint64_t>(to), from.size(), 0, 1, false, 0, 0}, std::array{from.data()});
}

// A copy has no division, so that word carries the value, and the command copies from its own place in the ring.
void WorkQueue::store(MutableBytes to, uint64_t value) {
    const uint64_t& word = ring_.words[(ticket() + offsetof(Command, division) / sizeof value) % WorkRing::size];
    issue({reinterpret_cast<uint64_t>(to.data()), to.size(), value, 1, false, 0, 0}, std::array{bytes_of(word).data()});
}

void WorkQueue::reduce(MutableBytes to, std::span<const std::byte* const> operands, comm_dtype_t dtype, comm_op_t op,
                       Division division) {
    if (operands.size() > Command::most_operands) {
        throw Error(COMM_ERR_UNSUPPORTED, "a GPU reduces at most {} operands at once (unset COMM_ALGORITHM)",
                    Command::most_operands);
    }
    issue({reinterpret_cast<uint64_t>(to.data()), to.size(), std::bit_cast<uint64_t>(division),
           static_cast<uint32_t>(operands.size()), true, static_cast<uint8_t>(dtype), static_cast<uint16_t>(op)},
          operands);
}

void WorkQueue::issue(const Command& command, std::span<const std::byte* const> operands) {
    backlog_.push_back(Command::words + operands.size());
    backlog_words_ += backlog_.back();
    for (const uint64_t word : std::bit_cast<std::array<uint64_t, Command::words>>(command)) backlog_.push_back(word);
    for (const std::byte* const operand : operands) backlog_.push_back(reinterpret_cast<uint64_t>(operand));
    fill_ring();
}

void WorkQueue::fill_ring() {
    while (!backlog_.empty() && issued_ + backlog_.front() - completed_ <= WorkRing::size) {
        const uint64_t length = backlog_.front();
        for (uint64_t word = 1; word <= length; ++word) ring_.words[issued_++ % WorkRing::size] = backlog_[word];
        backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<ptrdiff_t>(length + 1));
        backlog_words_ -= length;
        std::atomic_ref(ring_.issued).store(issued_, std::memory_order_release);
    }
}

bool WorkQueue::advance() {
    const uint64_t completed = std::atomic_ref(ring_.completed).load(std::memory_order_acquire);
    if (std::exchange(completed_, completed) == completed) return false;
    fill_ring();
    return true;
}

void WorkQueue::abort() {
    backlog_.clear();
    backlog_words_ = 0;
    release(UINT64_MAX);
}

}  // namespace comm::gpu
