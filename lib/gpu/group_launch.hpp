#pragma once

#include "lib/gpu/launcher.hpp"

namespace comm::gpu {

// The kernels that hold a group's streams: one on each GPU, for all of the group's communicators there.
class GroupLaunch {
public:
    // First. The launchers stay locked for as long as this object lives.
    void lock(std::vector<Launcher*> launchers) {
        std::ranges::sort(launchers);  // since another thread's group may have the same communicators
        for (Launcher* const launcher : launchers) locks_.emplace_back(launcher->mutex());
    }

    void add(Launcher::Prepared prepared, std::span<const std::shared_ptr<const Call>> calls) {
        Kernel& kernel = by_gpu_[prepared.launch->workspace->ordinal()];
        kernel.parts.push_back(std::move(prepared));
        for (const std::shared_ptr<const Call>& call : calls) {
            if (call->on_stream && std::ranges::count(kernel.streams, call->stream) == 0)
                kernel.streams.push_back(call->stream);
        }
    }

    void enqueue() const {
        for (const auto& [ordinal, kernel] : by_gpu_) {
            std::vector<KernelRow> rows(kernel.parts.size());
            std::ranges::transform(kernel.parts, rows.begin(), &Launcher::Prepared::row);
            enqueue_kernel(rows, kernel.streams);
        }
    }

private:
    struct Kernel {
        std::vector<Launcher::Prepared> parts;
        std::vector<void*> streams;
    };

    std::vector<std::unique_lock<std::mutex>> locks_;
    std::map<int, Kernel> by_gpu_;
};

}  // namespace comm::gpu
