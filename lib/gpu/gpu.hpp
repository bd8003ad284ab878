// All that the library asks of CUDA. Only callers' threads use it: a thread that calls CUDA behind a blocked stream can
// block too, and if that were the progress thread, the stream would never be released.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "lib/gpu/kernel/program.hpp"
#include "lib/gpu/program_heap.hpp"
#include "lib/gpu/status_page.hpp"
#include "lib/memory/region.hpp"

namespace comm::gpu {

enum class Residence : uint8_t { pageable, pinned, gpu };

// How another rank of the host finds a workspace's arena.
struct ArenaHandle {
    uint64_t process;  // random, since process ids repeat across containers
    uint64_t address;
    int64_t ordinal;
    std::array<char, 64> ipc;
};

// Tells the captures of a process apart.
using CaptureId = unsigned long long;

// What one communicator needs of a GPU. Failures are COMM_ERR_DEVICE, or COMM_ERR_ARGUMENT for the caller's mistakes.
class Workspace {
public:
    static constexpr size_t pinned_frames_bytes = 20 * mib;
    static constexpr size_t gpu_frames_bytes = 20 * mib + 64 * kib;
    // The last byte of the GPU frames' memory and of the arena, which nothing else uses. A broken path across PCIe
    // reads as 0 or 0xff.
    static constexpr std::byte mark{0xa5};

    virtual ~Workspace() = default;

    // These do not call CUDA.
    [[nodiscard]] virtual int ordinal() const = 0;
    [[nodiscard]] virtual kernel::PinnedState& pinned() const = 0;
    [[nodiscard]] virtual MutableBytes pinned_frames() const = 0;
    [[nodiscard]] virtual MutableBytes gpu_frames() const = 0;
    [[nodiscard]] virtual MutableBytes arena() const = 0;
    [[nodiscard]] virtual size_t gpu_bytes() const = 0;
    [[nodiscard]] virtual void* own_stream() const = 0;
    [[nodiscard]] virtual ProgramHeap& programs() = 0;

    // Tells later kernels where they are among the ranks of their host, of which `sharers` use this same GPU.
    virtual void set_up(const kernel::Setup& setup, unsigned sharers) = 0;
    // GPU memory for a schedule's partial results. What it returned before stays valid.
    virtual std::byte* scratch(size_t bytes) = 0;
    // Refuses memory that the kernel could reach only at another address, or not at all.
    [[nodiscard]] virtual Residence residence(const void* buffer, const char* name) const = 0;
    // Refuses a stream that the kernel cannot run on.
    virtual void check_stream(void* stream) const = 0;
    // Nothing unless the stream is being captured into a graph.
    [[nodiscard]] virtual std::optional<CaptureId> capture_of(void* stream) const = 0;

    // Whether its last kernel has ended, a graph's too. Throws if the GPU has faulted.
    [[nodiscard]] virtual bool at_rest() const = 0;

    [[nodiscard]] virtual ArenaHandle share_arena() const = 0;
    virtual Bytes open_arena(const ArenaHandle& handle) = 0;

    // Peers' kernels may write to the arena until their status pages say that they have left, so only then is it used
    // again.
    std::unique_ptr<StatusPage> status_page;
    // Whether its kernels are known to have ended with its communicator.
    std::atomic<bool> drained{false};
};

// The ordinal of this thread's context, or COMM_HOST if it has none. It never loads CUDA.
int current_gpu();
// Loads the driver and the kernel. Throws COMM_ERR_UNSUPPORTED if this build or machine cannot.
void require_gpu(int ordinal);
PciAddress pci_address(int ordinal);

// Ending a lease does not call CUDA: the process keeps the workspace for its next communicator. So comm_destroy never
// waits for a stream, and never frees what a queued kernel or a peer may still touch.
std::shared_ptr<Workspace> lease_workspace(int ordinal);

// One communicator's part of a kernel.
struct KernelRow {
    Workspace* workspace;
    Bytes program;
    unsigned lanes;
    ProgramHeap::Block* memory;       // gets the program, if that does not fit into the kernel's parameter
    std::shared_ptr<void> recording;  // in a capture: what the graph and its copies keep alive
};

// Queues one kernel for rows on one GPU, or adds it to the graph that `streams` are being captured into. It starts
// after each workspace's last kernel and after the work on all of `streams`, and holds all of them back.
void enqueue_kernel(std::span<const KernelRow> rows, std::span<void* const> streams);

// A region for the caller's memory, or null if that is not on a GPU. It never loads CUDA.
Hold gpu_region(MutableBytes callers);
// Any thread may drop the last hold, so the memory is freed only by the next call of either of these.
Hold allocate_on_gpu(int ordinal, size_t bytes);
void free_unheld();

}  // namespace comm::gpu
