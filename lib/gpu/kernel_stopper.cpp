#include "lib/gpu/kernel_stopper.hpp"

#include <thread>

namespace comm::gpu {
namespace {

// For a stream to reach the next kernel. What holds it up may be waiting for the abort to return.
constexpr Duration longest_gap = 1s;

}  // namespace

void KernelStopper::raise(kernel::Abort order) const noexcept {
    const std::atomic_ref word(workspace_->pinned().abort);
    const auto wanted = static_cast<uint64_t>(order);
    for (uint64_t present = word; present < wanted && !word.compare_exchange_weak(present, wanted);) {
    }
}

void KernelStopper::on_links_halted() noexcept {
    halted_ = true;
    if (releases_ > 0) raise(kernel::Abort::fill);
}

void KernelStopper::release() noexcept {
    ++releases_;
    if (halted_) raise(kernel::Abort::fill);
}

// Kernels that their streams have not reached by then are told to write nothing, not even the fill.
void KernelStopper::await_end(Duration timeout) const {
    const Monitor monitor(workspace_->pinned());
    const Time deadline = Clock::now() + timeout;
    Time last_run = Clock::now();
    bool stopped = false;
    try {
        for (uint64_t ended = monitor.ended_launches(); !workspace_->at_rest() && Clock::now() < deadline;) {
            const bool moved = std::exchange(ended, monitor.ended_launches()) != ended;
            if (moved || monitor.recording_of(ended + 1)) {
                last_run = Clock::now();
            } else if (stopped) {
                return;
            } else if (Clock::now() - last_run >= longest_gap) {
                raise(kernel::Abort::stop);
                std::atomic_thread_fence(std::memory_order_seq_cst);
                stopped = true;
            }
            std::this_thread::sleep_for(100us);
        }
        if (!workspace_->at_rest()) raise(kernel::Abort::stop);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a GPU that has faulted runs no kernel
    }
}

}  // namespace comm::gpu
