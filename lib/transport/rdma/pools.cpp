#include "lib/transport/rdma/pools.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <set>

#include "lib/transport/rdma/device_queues.hpp"

namespace comm::rdma {
namespace {

constexpr size_t full_budget = 15 * mib;
// With the devices' shared queues, which a card pins too.
constexpr size_t budget_with_queues = 16 * mib;
constexpr size_t queue_bytes = 288 * kib;
constexpr size_t least_share = 1 * mib;

// A quarter of a tight limit is left for queues and for callers' regions.
size_t budget_for(const Device& device) {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur / 4 * 3 >= full_budget) return full_budget;
    try {
        // A process with CAP_IPC_LOCK is exempt.
        const Mapping trial(limit.rlim_cur + page_size());
        static_cast<void>(device.pin(trial.bytes(), Rights::sink));
        return full_budget;
    } catch (const Error&) {
        return limit.rlim_cur / 4 * 3;
    }
}

}  // namespace

MemoryPlan MemoryPlan::of(std::span<const Port> ports) {
    std::set<const Device*> devices;
    for (const Port& port : ports) {
        if (!port.spare) devices.insert(port.device.get());
    }
    const size_t budget =
        std::min(budget_for(*ports.front().device), budget_with_queues - devices.size() * queue_bytes);
    const size_t share = std::max(budget / devices.size(), least_share);
    const size_t receiving = std::clamp(share / 5, DeviceQueues::least_cells * cell_bytes, 2 * mib);
    const size_t sending = receiving / 2;
    return {(share - receiving - sending) / frame_bytes, sending / cell_bytes, receiving / cell_bytes};
}

}  // namespace comm::rdma
