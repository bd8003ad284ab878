#pragma once

#include <functional>
#include <vector>

#include "adapters/nccl/communicator.hpp"

namespace comm::nccl {

// Making or ending a communicator, which blocks until other ranks do the same. They may be on the same thread.
struct Task {
    Communicator* subject;
    std::function<void()> run;
    bool frees_subject = false;
};

// Runs the tasks now, or when this thread's open group ends: side by side, but those of one subject in order.
// If all the subjects are non-blocking and none is freed, they run in the background, and the result is "in progress".
Result run_or_defer(std::vector<Task> tasks);

// Runs `step` on this thread, outside any of libcomm's groups: now, or when the open group ends, before its tasks.
// It must not throw.
void before_tasks(std::function<void()> step);

// For a call on the communicator. This thread's open group holds it too, until the group has ended.
[[nodiscard]] Hold hold_for_call(Communicator* communicator);
// Returns a call's result. The open group's end reports a failure again, since many programs check only there.
Result note_in_group(Result result);

}  // namespace comm::nccl
