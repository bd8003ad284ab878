#pragma once

#include "lib/base/clock.hpp"
#include "lib/gpu/gpu.hpp"
#include "lib/gpu/monitor.hpp"

namespace comm::gpu {

// Ends a failed communicator's kernels, which first fill their outputs. Any thread may call it. It can outlive the
// communicator, which another thread may destroy while an abort still waits here.
class KernelStopper {
public:
    // With `holds`, kernels go on waiting until `release`.
    KernelStopper(std::shared_ptr<Workspace> workspace, bool holds)
        : workspace_(std::move(workspace)), releases_(holds ? 0 : 1) {}

    // Kernels end once both have been called: this when no link touches their buffers any more,
    void on_links_halted() noexcept;
    // and this when the communicator's user gives it up.
    void release() noexcept;
    // Kernels that it has ended stay so.
    void take_back_release() noexcept { --releases_; }
    // After `release`, on a caller's thread. Returns once no kernel that is queued now will write to any buffer.
    void await_end(Duration timeout) const;

private:
    void raise(kernel::Abort order) const noexcept;

    std::shared_ptr<Workspace> workspace_;
    std::atomic<bool> halted_{false};
    std::atomic<int64_t> releases_;
};

}  // namespace comm::gpu
