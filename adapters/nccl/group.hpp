#pragma once

#include <functional>
#include <vector>

#include "adapters/nccl/communicator.hpp"

namespace comm::nccl {

// Making or ending a communicator, which blocks until other ranks do the same. They may be on the same thread.
using Task = std::function<void()>;

// Runs the tasks side by side: now, or when this thread's open group ends.
void run_or_defer(std::vector<Task> tasks);

// For a call on the communicator. This thread's open group holds it too, until the group has ended.
[[nodiscard]] Hold hold_for_call(Communicator* communicator);

}  // namespace comm::nccl
