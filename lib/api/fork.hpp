// What keeps a forked child from the locks, and the half-made state, of its parent's other threads.
#pragma once

namespace comm {

// Covers code that may load a library, or set up a static variable: a child could finish neither. A fork waits for it,
// so it must not cover a wait for peers. Guards may nest.
class ForkGuard {
public:
    // Throws in the child of a fork that gave up waiting.
    ForkGuard();
    ForkGuard(const ForkGuard&) = delete;
    ForkGuard& operator=(const ForkGuard&) = delete;
    ~ForkGuard();
};

// False in a forked child that must not call CUDA, which does not survive a fork.
[[nodiscard]] bool cuda_usable();
// These two stand for those of lib/gpu/gpu.hpp, in any process. The second comes before any use of a GPU.
[[nodiscard]] int current_device();
void require_device(int ordinal);

}  // namespace comm
