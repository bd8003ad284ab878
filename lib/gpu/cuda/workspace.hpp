#pragma once

#include <list>

#include "lib/gpu/cuda/context.hpp"
#include "lib/gpu/gpu.hpp"

namespace comm::gpu {

class CudaWorkspace final : public Workspace {
public:
    // With the context current.
    explicit CudaWorkspace(const Context& context);
    // Whether a new communicator on that context can have it. If its kernels have ended, it tells its peers so.
    [[nodiscard]] bool is_free_for(const Context& context) const;
    // Makes it as new.
    void recycle();

    [[nodiscard]] int ordinal() const override { return context_.ordinal; }
    [[nodiscard]] kernel::PinnedState& pinned() const override { return pinned_block().state; }
    [[nodiscard]] MutableBytes pinned_frames() const override { return {pinned_frames_.get(), pinned_frames_bytes}; }
    [[nodiscard]] MutableBytes gpu_frames() const override { return {gpu_frames_.get(), gpu_frames_bytes}; }
    [[nodiscard]] MutableBytes arena() const override { return {arena_.get(), kernel::Geometry::arena_bytes}; }
    [[nodiscard]] size_t gpu_bytes() const override { return gpu_bytes_; }
    [[nodiscard]] void* own_stream() const override { return stream_.get(); }
    [[nodiscard]] ProgramHeap& programs() override { return programs_; }

    void set_up(const kernel::Setup& setup, unsigned sharers) override;
    std::byte* scratch(size_t bytes) override;
    [[nodiscard]] Residence residence(const void* buffer, const char* name) const override;
    void check_stream(void* stream) const override;
    [[nodiscard]] std::optional<CaptureId> capture_of(void* stream) const override;
    [[nodiscard]] bool at_rest() const override;
    [[nodiscard]] ArenaHandle share_arena() const override;
    Bytes open_arena(const ArenaHandle& handle) override;

private:
    friend class KernelLaunch;

    struct PinnedBlock {
        kernel::PinnedState state;
        std::array<kernel::Setup, 2> setups;  // for the probes and for good, from where they are copied to the GPU
    };
    // This workspace's kernels in one graph, while that is being captured.
    struct Capture {
        CaptureId id = 0;
        std::weak_ptr<void> recording;
        Owner<CUevent_st> passed = make_event();  // follows the latest of them
        CUgraphNode record = nullptr;             // of the workspace's event, after that one
    };

    [[nodiscard]] PinnedBlock& pinned_block() const { return *reinterpret_cast<PinnedBlock*>(pinned_.get()); }
    [[nodiscard]] CUcontext context_of_default_stream() const;
    void clear();
    void upload(kernel::Setup& staged, const kernel::Setup& setup);

    const Context& context_;
    Owner<std::byte> pinned_ = make_pinned_memory(sizeof(PinnedBlock));
    Owner<std::byte> pinned_frames_ = make_pinned_memory(pinned_frames_bytes);
    Owner<std::byte> gpu_frames_ = make_gpu_memory(gpu_frames_bytes);
    Owner<std::byte> arena_ = make_gpu_memory(kernel::Geometry::arena_bytes);
    Owner<std::byte> state_ = make_gpu_memory(sizeof(kernel::DeviceState));
    std::atomic<size_t> gpu_bytes_{gpu_frames_bytes + kernel::Geometry::arena_bytes + sizeof(kernel::DeviceState)};
    Owner<CUstream_st> stream_ = make_stream();
    Owner<CUevent_st> passed_ = make_event();  // follows its last kernel, a graph's too
    // For joining streams. A wait is for what the event held at the time, so it can be recorded again at once.
    Owner<CUevent_st> reached_ = make_event();
    std::list<Capture> captures_;
    std::vector<Owner<std::byte>> program_chunks_;
    ProgramHeap programs_;
    std::vector<Owner<std::byte>> scratches_;
    size_t scratch_bytes_ = 0;
    std::vector<Owner<std::byte>> opened_;
    unsigned sharers_ = 1;
};

// A green context is a primary one with fewer multiprocessors.
struct StreamContext {
    static StreamContext of(CUstream stream);

    CUcontext primary = nullptr;  // or the regular one, if the caller made that
    std::optional<unsigned> green_multiprocessors;
};

// The state of a stream's capture. It has no graph if there is none.
struct CaptureInfo {
    static CaptureInfo of(CUstream stream, bool with_latest = false);

    CaptureId id = 0;
    CUgraph graph = nullptr;
    std::vector<CUgraphNode> latest;  // that the stream's next node would follow
};

}  // namespace comm::gpu
