#pragma once

#include "lib/gpu/stream_queue.hpp"

namespace comm::gpu {

// The kernels that hold a group's streams: one on each GPU, for all of the group's communicators there.
class GroupLaunch {
public:
    // First. The queues stay locked for as long as this object lives.
    void lock(std::vector<StreamQueue*> queues) {
        std::ranges::sort(queues);  // since another thread's group may have the same communicators
        for (StreamQueue* const queue : queues) locks_.emplace_back(queue->launch_mutex());
    }

    // Gives the number of the queue's next launch to those of the tasks that are ordered on a stream.
    void add(StreamQueue& queue, std::span<Task* const> tasks) {
        auto& [launches, streams] = by_gpu_[queue.workspace().ordinal()];
        launches.push_back({&queue.workspace(), queue.proxy().next_launch()});
        for (Task* const task : tasks) {
            if (!task->call.on_stream) continue;
            task->launch = launches.back().number;
            if (std::ranges::count(streams, task->call.stream) == 0) streams.push_back(task->call.stream);
        }
    }

    void enqueue() const {
        for (const auto& [ordinal, kernel] : by_gpu_) enqueue_kernel(kernel.first, kernel.second);
    }

private:
    std::vector<std::unique_lock<std::mutex>> locks_;
    std::map<int, std::pair<std::vector<Launch>, std::vector<void*>>> by_gpu_;
};

}  // namespace comm::gpu
