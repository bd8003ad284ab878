#include "adapters/nccl/group.hpp"

#include <future>
#include <map>
#include <set>
#include <utility>

namespace comm::nccl {
namespace {

struct Group {
    int depth = 0;
    Result first_failure = Result::success;
    std::set<Hold> holds;
    std::vector<Task> deferred;
};

Group& this_group() {
    thread_local Group group;
    return group;
}

// Throws the first failure, once all have ended.
void run_side_by_side(const std::vector<Task>& tasks) {
    if (tasks.size() == 1) return tasks.front().run();
    std::vector<std::shared_future<void>> running;
    running.reserve(tasks.size());
    std::map<const Communicator*, std::shared_future<void>> latest;
    for (const Task& task : tasks) {
        running.emplace_back(std::async(std::launch::async, [&task, before = latest[task.subject]] {
            if (before.valid()) before.wait();
            task.run();
        }));
        latest[task.subject] = running.back();
    }
    for (const std::shared_future<void>& task : running) task.wait();
    for (const std::shared_future<void>& task : running) task.get();
}

}  // namespace

void run_or_defer(std::vector<Task> tasks) {
    Group& group = this_group();
    if (group.depth == 0) return run_side_by_side(tasks);
    group.deferred.insert(group.deferred.end(), tasks.begin(), tasks.end());
}

Hold hold_for_call(Communicator* communicator) {
    Hold held = required(communicator, "comm").hold();
    if (this_group().depth > 0) this_group().holds.insert(held);
    return held;
}

Result note_in_group(Result result) {
    if (result == Result::success) return result;
    Group& group = this_group();
    if (group.depth > 0 && group.first_failure == Result::success) group.first_failure = result;
    return result;
}

NCCL_FUNCTION(Result, ncclGroupStart) {
    return guarded([] {
        if (this_group().depth == 0) check(comm_group_start());
        ++this_group().depth;
    });
}

NCCL_FUNCTION(Result, ncclGroupEnd) {
    Group& group = this_group();
    const Result calls = guarded([&] {
        if (group.depth == 0) throw Failure(Result::invalid_usage, "ncclGroupEnd has no ncclGroupStart on this thread");
        if (--group.depth == 0) check(comm_group_end(nullptr));
    });
    if (group.depth > 0) return calls;
    group.holds.clear();
    const Result tasks = guarded([&] { run_side_by_side(std::exchange(group.deferred, {})); });
    const Result refusal = std::exchange(group.first_failure, Result::success);
    if (tasks != Result::success) return tasks;
    return calls != Result::success ? calls : refusal;
}

// The caller takes the group for ended. Left open, it would swallow every later call.
NCCL_FUNCTION(Result, ncclGroupSimulateEnd, void* /*estimate*/) {
    const Result ended = ncclGroupEnd();
    return ended != Result::success ? ended : unsupported("ncclGroupSimulateEnd", "it has acted as ncclGroupEnd");
}

}  // namespace comm::nccl
