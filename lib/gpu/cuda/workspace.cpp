#include <unistd.h>

#include <algorithm>
#include <bit>

#include "lib/base/hash.hpp"
#include "lib/base/system.hpp"
#include "lib/gpu/cuda/context.hpp"
#include "lib/gpu/gpu.hpp"

namespace comm::gpu {
namespace {

// Enough for all but forced algorithms and very large jobs, so that calls seldom allocate, which may wait for streams.
constexpr size_t first_scratch = 16 * mib;

uint64_t this_process() {
    static const uint64_t token = random_number();
    return mix(token, static_cast<uint64_t>(getpid()));
}

class CudaWorkspace final : public Workspace {
public:
    // With the context current.
    explicit CudaWorkspace(const Context& context) : context_(context) {
        new (ring_.get()) WorkRing{};
        scratch(first_scratch);
        cuda().cuMemsetD8Async(device_pointer(&gpu_frames().back()), static_cast<unsigned char>(mark), 1,
                               stream_.get());
        cuda().cuMemsetD8Async(device_pointer(counters_.get()), 0, sizeof(BlockCounters), stream_.get());
        cuda().cuEventRecord(passed_.get(), stream_.get());
    }

    // Says whether a new communicator can have it, which it can once its last kernel has ended.
    bool recycle(const Context& context) {
        if (&context != &context_ || cuda().cuEventQuery.unchecked(passed_.get()) != CUDA_SUCCESS) return false;
        opened_.clear();
        ring().started = ring().released = 0;
        ring().issued = ring().completed;  // a launch that failed may have left a command behind
        ring().probed = {};
        return true;
    }

    [[nodiscard]] int ordinal() const override { return context_.ordinal; }
    [[nodiscard]] WorkRing& ring() const override { return *reinterpret_cast<WorkRing*>(ring_.get()); }
    [[nodiscard]] MutableBytes pinned_frames() const override { return {pinned_frames_.get(), pinned_frames_bytes}; }
    [[nodiscard]] MutableBytes gpu_frames() const override { return {gpu_frames_.get(), gpu_frames_bytes}; }
    [[nodiscard]] void* own_stream() const override { return stream_.get(); }

    std::byte* scratch(size_t bytes) override {
        if (bytes > scratch_bytes_) {
            const Current current(context_.handle);
            scratches_.push_back(make_gpu_memory(std::bit_ceil(bytes)));
            scratch_bytes_ = std::bit_ceil(bytes);
        }
        return scratches_.back().get();
    }

    [[nodiscard]] Residence residence(const void* buffer, const char* name) const override {
        const Current current(context_.handle);
        const PointerFacts facts = PointerFacts::of(buffer);
        if (facts.type == 0) return Residence::pageable;
        if (facts.managed != 0) return Residence::gpu;
        if (facts.type == CU_MEMORYTYPE_DEVICE && facts.ordinal != ordinal()) {
            throw Error(COMM_ERR_ARGUMENT, "{} is on GPU {}, but the communicator's device is {}", name, facts.ordinal,
                        ordinal());
        }
        if (facts.for_kernels != device_pointer(buffer)) {
            throw Error(COMM_ERR_ARGUMENT, "GPU {} does not reach {} at that address", ordinal(), name);
        }
        return facts.type == CU_MEMORYTYPE_DEVICE ? Residence::gpu : Residence::pinned;
    }

    void check_stream(void* stream) const override {
        const Current current(context_.handle);
        CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
        const CUresult result = cuda().cuStreamIsCapturing.unchecked(static_cast<CUstream>(stream), &capture);
        if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE) {
            throw Error(COMM_ERR_UNSUPPORTED,
                        "a call cannot be captured into a CUDA graph: make it outside the capture");
        }
        check(result, "cuStreamIsCapturing");
        CUcontext owner = nullptr;
        cuda().cuStreamGetCtx(static_cast<CUstream>(stream), &owner);
        if (owner != context_.handle) {
            throw Error(COMM_ERR_ARGUMENT, "stream is not of the primary context of GPU {}, the communicator's device",
                        ordinal());
        }
    }

    [[nodiscard]] bool at_rest() const override {
        const Current current(context_.handle);
        const CUresult result = cuda().cuEventQuery.unchecked(passed_.get());
        if (result != CUDA_ERROR_NOT_READY) check(result, "cuEventQuery");
        return result == CUDA_SUCCESS;
    }

    [[nodiscard]] FramesHandle share_frames() const override {
        const Current current(context_.handle);
        CUipcMemHandle handle{};
        cuda().cuIpcGetMemHandle(&handle, device_pointer(gpu_frames_.get()));
        return {this_process(), device_pointer(gpu_frames_.get()), ordinal(),
                std::bit_cast<std::array<char, 64>>(handle)};
    }

    // A process cannot open its own handles, and has no need to.
    Bytes open_frames(const FramesHandle& handle) override {
        const Current current(context_.handle);
        if (handle.process != this_process()) {
            return {opened_.emplace_back(open_ipc_memory(std::bit_cast<CUipcMemHandle>(handle.ipc))).get(),
                    gpu_frames_bytes};
        }
        if (handle.ordinal != ordinal()) {
            const CUresult result =
                cuda().cuCtxEnablePeerAccess.unchecked(Context::of(static_cast<int>(handle.ordinal)).handle, 0);
            if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(result, "cuCtxEnablePeerAccess");
        }
        return {pointer_to(handle.address), gpu_frames_bytes};
    }

private:
    friend void gpu::enqueue_kernel(std::span<const Launch> launches, std::span<void* const> streams);

    const Context& context_;
    Owner<std::byte> ring_ = make_pinned_memory(sizeof(WorkRing));
    Owner<std::byte> pinned_frames_ = make_pinned_memory(pinned_frames_bytes);
    Owner<std::byte> gpu_frames_ = make_gpu_memory(gpu_frames_bytes);
    Owner<std::byte> counters_ = make_gpu_memory(sizeof(BlockCounters));
    Owner<CUstream_st> stream_ = make_stream();
    Owner<CUevent_st> passed_ = make_event();  // follows its last kernel
    // For joining streams. A wait is for what the event held at the time, so it can be recorded again at once.
    Owner<CUevent_st> reached_ = make_event();
    std::vector<Owner<std::byte>> scratches_;
    size_t scratch_bytes_ = 0;
    std::vector<Owner<std::byte>> opened_;
};

using Spares = Unused<std::unique_ptr<CudaWorkspace>>;

}  // namespace

std::shared_ptr<Workspace> lease_workspace(int ordinal) {
    const Context& context = Context::of(ordinal);
    const Current current(context.handle);
    std::unique_ptr<CudaWorkspace> leased;
    for (std::unique_ptr<CudaWorkspace>& spare : Spares::take_all()) {
        if (!leased && spare->recycle(context)) std::swap(leased, spare);
        if (spare) Spares::put(std::move(spare));
    }
    if (!leased) leased = std::make_unique<CudaWorkspace>(context);
    return {leased.release(), [](CudaWorkspace* workspace) { Spares::put(std::unique_ptr<CudaWorkspace>(workspace)); }};
}

void enqueue_kernel(std::span<const Launch> launches, std::span<void* const> streams) {
    if (launches.size() > KernelArguments::most) {
        throw Error(COMM_ERR_UNSUPPORTED, "a group has more than {} communicators on one GPU", KernelArguments::most);
    }
    const auto workspace_of = [](const Launch& one) { return static_cast<CudaWorkspace*>(one.workspace); };
    const CudaWorkspace& first = *workspace_of(launches.front());
    const Context& context = first.context_;
    const Current current(context.handle);
    auto* const stream = static_cast<CUstream>(streams.front());

    for (void* const other : streams.subspan(1)) {
        cuda().cuEventRecord(first.reached_.get(), static_cast<CUstream>(other));
        cuda().cuStreamWaitEvent(stream, first.reached_.get(), 0);
    }
    KernelArguments all_arguments{};
    unsigned rows = 0;
    for (const Launch& launch : launches) {
        const CudaWorkspace& own = *workspace_of(launch);
        cuda().cuStreamWaitEvent(stream, own.passed_.get(), 0);
        all_arguments.at[rows++] = {device_pointer(own.ring_.get()), device_pointer(own.counters_.get()),
                                    launch.number};
    }
    // Blocks wait for each other, so all must fit on the GPU at once.
    void* parameter = &all_arguments;
    cuda().cuLaunchKernel(context.worker, std::max(context.blocks / std::max(rows, 1U), 1U), rows, 1, context.threads,
                          1, 1, 0, stream, &parameter, nullptr);
    for (const Launch& launch : launches) cuda().cuEventRecord(workspace_of(launch)->passed_.get(), stream);
    for (void* const other : streams.subspan(1))
        cuda().cuStreamWaitEvent(static_cast<CUstream>(other), first.passed_.get(), 0);
}

}  // namespace comm::gpu
