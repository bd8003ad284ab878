#include "lib/gpu/proxy.hpp"

#include <algorithm>
#include <thread>

#include "lib/gpu/program_writer.hpp"

namespace comm::gpu {
namespace {

constexpr size_t lanes = 2;

size_t links_of(int size) { return lanes * static_cast<size_t>(size); }

}  // namespace

Proxy::Proxy(int ordinal, int size)
    : workspace_(lease_workspace(ordinal)),
      monitor_(workspace_->pinned()),
      pool_{.work_queue = WorkQueue(monitor_),
            .pinned = Frames(workspace_->pinned_frames(), 2 * links_of(size)),
            .on_gpu = Frames(workspace_->gpu_frames(), 2 * links_of(size)),
            .pinned_region = std::make_shared<Region>(workspace_->pinned_frames()),
            .gpu_region = nullptr},
      slots_(links_of(size)) {}

// The kernel needs nothing more of this thread once it is queued, since CUDA may block the thread until it ends.
void Proxy::read_mark(Bytes memory, Duration timeout, const std::function<void()>& check) {
    std::byte& probed = workspace_->pinned_frames().front() = {};
    monitor_.begin(1);
    work_queue().copy(&probed, memory.last(1));
    work_queue().close();
    const WrittenProgram program = program_for_commands(1);
    enqueue_kernel(std::array{KernelRow{workspace_.get(), program.bytes(), 1, nullptr, nullptr}},
                   std::array{workspace_->own_stream()});
    for (const Time deadline = Clock::now() + timeout; !workspace_->at_rest(); std::this_thread::sleep_for(50us)) {
        check();
        if (Clock::now() > deadline) {
            throw Error(COMM_ERR_TIMEOUT, "GPU {} has not run a kernel in {:g} s", workspace_->ordinal(),
                        to_seconds(timeout));
        }
    }
    work_queue().advance();
    monitor_.retire();
    if (probed != Workspace::mark) {
        throw Error(COMM_ERR_DEVICE, "GPU {} reads wrong bytes from the memory (check the IOMMU and PCIe ACS)",
                    workspace_->ordinal());
    }
}

ProxyLink& Proxy::adapt(Link& link, Lane lane, int peer) {
    const size_t number = lanes * static_cast<size_t>(peer) + static_cast<size_t>(lane);
    Slot& slot = slots_[number];
    if (!slot.link) slot.link = std::make_unique<ProxyLink>(ProxyContext{pool_, link}, number);
    if (!std::exchange(slot.used, true)) used_.push_back({peer, slot.link.get()});
    return *slot.link;
}

bool Proxy::rest() {
    if (!pool_.work_queue.idle() || !std::ranges::all_of(used_, &ProxyLink::idle, &Used::link)) return false;
    for (const Used& one : used_) {
        for (size_t lane = 0; lane < lanes; ++lane) slots_[lanes * static_cast<size_t>(one.peer) + lane].used = false;
    }
    used_.clear();
    return true;
}

}  // namespace comm::gpu
