// What keeps a forked child from the locks, and the half-made state, of its parent's other threads.
#pragma once

#include "lib/base/fork_guard.hpp"

namespace comm {

// False in a forked child that must not call CUDA, which does not survive a fork.
[[nodiscard]] bool cuda_usable();
// These two stand for those of lib/gpu/gpu.hpp, in any process. The second comes before any use of a GPU.
[[nodiscard]] int current_device();
void require_device(int ordinal);

}  // namespace comm
