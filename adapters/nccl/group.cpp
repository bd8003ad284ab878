#include "adapters/nccl/group.hpp"

#include <pthread.h>

#include <algorithm>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace comm::nccl {
namespace {

struct Group {
    int depth = 0;
    Result first_failure = Result::success;
    std::set<Hold> holds;
    std::vector<std::function<void()>> before_tasks;
    std::vector<Task> deferred;
};

// Owned. glibc aborts if it has no memory to register the destructor of a thread_local.
thread_local Group* open_group = nullptr;  // NOLINT(*-non-const-global-variables): NCCL defines groups per thread

std::unique_ptr<Group> close_group() { return std::unique_ptr<Group>(std::exchange(open_group, nullptr)); }

// For a thread that ends inside a group, on which the key has any value but null.
const std::optional<pthread_key_t> thread_end = [] {
    pthread_key_t key{};
    return pthread_key_create(&key, [](void*) { close_group(); }) == 0 ? std::optional(key) : std::nullopt;
}();

// As libcomm's group is, and what it holds is the parent's to free.
[[gnu::constructor]] void forget_group_in_child() {
    pthread_atfork(nullptr, nullptr, [] { open_group = nullptr; });
}

void run_here(const Task& task) { task.frees_subject ? task.run() : task.subject->tasks().run(task.run); }

// Throws the first failure, once all have ended.
void run_side_by_side(const std::vector<Task>& tasks) {
    if (tasks.size() == 1) return run_here(tasks.front());
    std::vector<std::shared_future<void>> running;
    running.reserve(tasks.size());
    std::map<const Communicator*, std::shared_future<void>> latest;
    for (const Task& task : tasks) {
        running.emplace_back(std::async(std::launch::async, [&task, before = latest[task.subject]] {
            if (before.valid()) before.wait();
            run_here(task);
        }));
        latest[task.subject] = running.back();
    }
    for (const std::shared_future<void>& task : running) task.wait();
    for (const std::shared_future<void>& task : running) task.get();
}

Result launch(const std::vector<Task>& tasks) {
    const auto blocks = [](const Task& task) { return task.frees_subject || task.subject->blocking(); };
    if (tasks.empty() || std::ranges::any_of(tasks, blocks)) {
        run_side_by_side(tasks);
        return Result::success;
    }
    for (const Task& task : tasks) task.subject->tasks().start(task.run);
    return Result::in_progress;
}

}  // namespace

Result run_or_defer(std::vector<Task> tasks) {
    if (open_group == nullptr) return launch(tasks);
    open_group->deferred.insert(open_group->deferred.end(), tasks.begin(), tasks.end());
    return Result::success;
}

void before_tasks(std::function<void()> step) {
    open_group == nullptr ? step() : open_group->before_tasks.push_back(std::move(step));
}

Hold hold_for_call(Communicator* communicator) {
    Hold held = required(communicator, "comm").hold_for_call();
    if (open_group != nullptr) open_group->holds.insert(held);
    return held;
}

Result note_in_group(Result result) {
    if (open_group != nullptr && open_group->first_failure == Result::success) open_group->first_failure = result;
    return result;
}

NCCL_FUNCTION(Result, ncclGroupStart) {
    return guarded([] {
        if (open_group == nullptr) {
            auto group = std::make_unique<Group>();
            check(comm_group_start());
            open_group = group.release();
            if (thread_end) pthread_setspecific(*thread_end, &thread_end);
        }
        ++open_group->depth;
    });
}

NCCL_FUNCTION(Result, ncclGroupEnd) {
    std::unique_ptr<Group> ended;
    const Result calls = guarded([&] {
        if (open_group == nullptr)
            throw Failure(Result::invalid_usage, "ncclGroupEnd has no ncclGroupStart on this thread");
        if (--open_group->depth > 0) return;
        ended = close_group();
        check(comm_group_end(nullptr));
    });
    if (!ended) return calls;
    ended->holds.clear();
    for (const std::function<void()>& step : ended->before_tasks) step();
    const Result tasks = guarded([&] { return launch(ended->deferred); });
    for (const Result result : {tasks, calls, ended->first_failure}) {
        if (result != Result::success && result != Result::in_progress) return result;
    }
    return tasks;
}

// The caller takes the group for ended. Left open, it would swallow every later call.
NCCL_FUNCTION(Result, ncclGroupSimulateEnd, void* /*estimate*/) {
    const Result ended = ncclGroupEnd();
    return ended != Result::success ? ended : unsupported("ncclGroupSimulateEnd", "it has acted as ncclGroupEnd");
}

}  // namespace comm::nccl
