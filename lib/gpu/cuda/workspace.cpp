#include "lib/gpu/cuda/workspace.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "lib/base/hash.hpp"
#include "lib/base/system.hpp"

namespace comm::gpu {
namespace {

// Enough for all but forced algorithms in very large jobs, since an allocation may wait for streams.
constexpr size_t first_scratch = 20 * mib;

uint64_t this_process() {
    static const uint64_t token = random_number();
    return mix(token, static_cast<uint64_t>(getpid()));
}

using Spares = Unused<std::unique_ptr<CudaWorkspace>>;

}  // namespace

CudaWorkspace::CudaWorkspace(const Context& context)
    : context_(context), programs_([this](size_t bytes) {
          const Current current(context_.handle);
          return program_chunks_.emplace_back(make_pinned_memory(bytes)).get();
      }) {
    scratch(first_scratch);
    for (const MutableBytes memory : {gpu_frames(), arena()})
        cuda().cuMemsetD8Async(device_pointer(&memory.back()), static_cast<unsigned char>(mark), 1, stream_.get());
    clear();
}

void CudaWorkspace::clear() {
    new (pinned_.get()) PinnedBlock{};
    cuda().cuMemsetD8Async(device_pointer(arena_.get()), 0, kernel::Geometry::slots_start, stream_.get());
    cuda().cuMemsetD8Async(device_pointer(state_.get()), 0, sizeof(kernel::DeviceState), stream_.get());
    upload(pinned_block().setups[0], {.pinned = 0, .arenas = {}, .place = 0, .geometry = kernel::Geometry::of(1)});
}

bool CudaWorkspace::is_free_for(const Context& context) const {
    if (&context != &context_ || cuda().cuEventQuery.unchecked(passed_.get()) != CUDA_SUCCESS) return false;
    if (status_page) status_page->leave();
    return !status_page || status_page->all_peers_have_left();
}

void CudaWorkspace::recycle() {
    status_page.reset();
    drained = false;
    opened_.clear();
    programs_.reset();
    clear();
}

void CudaWorkspace::set_up(const kernel::Setup& setup, unsigned sharers) {
    const Current current(context_.handle);
    sharers_ = sharers;
    upload(pinned_block().setups[1], setup);
}

void CudaWorkspace::upload(kernel::Setup& staged, const kernel::Setup& setup) {
    static_assert(offsetof(kernel::DeviceState, sequences) + offsetof(kernel::Sequences, setup) == 0);
    staged = setup;
    staged.pinned = device_pointer(&pinned());
    cuda().cuMemcpyHtoDAsync(device_pointer(state_.get()), &staged, sizeof staged, stream_.get());
    cuda().cuEventRecord(passed_.get(), stream_.get());
}

std::byte* CudaWorkspace::scratch(size_t bytes) {
    if (bytes > scratch_bytes_) {
        const Current current(context_.handle);
        bytes = std::max(bytes, 2 * scratch_bytes_);
        scratches_.push_back(make_gpu_memory(bytes));
        gpu_bytes_ += scratch_bytes_ = bytes;
    }
    return scratches_.back().get();
}

Residence CudaWorkspace::residence(const void* buffer, const char* name) const {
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

// A green context that is current has a default stream of its own, and the caller means that one.
CUcontext CudaWorkspace::context_of_default_stream() const {
    CUcontext callers = nullptr;
    cuda().cuCtxGetCurrent(&callers);
    const bool is_green = callers != nullptr && callers != context_.handle &&
                          StreamContext::of(CU_STREAM_LEGACY).primary == context_.handle;
    return is_green ? callers : context_.handle;
}

void CudaWorkspace::check_stream(void* stream) const {
    const Current current(context_of_default_stream());
    if (StreamContext::of(static_cast<CUstream>(stream)).primary == context_.handle) return;
    throw Error(COMM_ERR_ARGUMENT,
                "stream is not of the primary context of GPU {}, the communicator's device, nor of a green one there",
                ordinal());
}

std::optional<CaptureId> CudaWorkspace::capture_of(void* stream) const {
    const Current current(context_of_default_stream());
    const CaptureInfo capture = CaptureInfo::of(static_cast<CUstream>(stream));
    return capture.graph != nullptr ? std::optional(capture.id) : std::nullopt;
}

bool CudaWorkspace::at_rest() const {
    const Current current(context_.handle);
    const CUresult result = cuda().cuEventQuery.unchecked(passed_.get());
    if (result != CUDA_ERROR_NOT_READY) check(result, "cuEventQuery");
    return result == CUDA_SUCCESS;
}

ArenaHandle CudaWorkspace::share_arena() const {
    const Current current(context_.handle);
    CUipcMemHandle handle{};
    cuda().cuIpcGetMemHandle(&handle, device_pointer(arena_.get()));
    return {this_process(), device_pointer(arena_.get()), ordinal(), std::bit_cast<std::array<char, 64>>(handle)};
}

// A process cannot open its own handles, and has no need to.
Bytes CudaWorkspace::open_arena(const ArenaHandle& handle) {
    const Current current(context_.handle);
    if (handle.process != this_process()) {
        return {opened_.emplace_back(open_ipc_memory(std::bit_cast<CUipcMemHandle>(handle.ipc))).get(), arena().size()};
    }
    if (handle.ordinal != ordinal()) {
        const CUresult result =
            cuda().cuCtxEnablePeerAccess.unchecked(Context::of(static_cast<int>(handle.ordinal)).handle, 0);
        if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(result, "cuCtxEnablePeerAccess");
    }
    return {pointer_to(handle.address), arena().size()};
}

StreamContext StreamContext::of(CUstream stream) {
    StreamContext found;
#if CUDA_VERSION >= 12050
    if (cuda().cuStreamGetCtx_v2.unchecked != nullptr) {
        CUgreenCtx green = nullptr;
        cuda().cuStreamGetCtx_v2(stream, &found.primary, &green);
        if (green == nullptr) return found;
        CUdevResource resource{};
        cuda().cuGreenCtxGetDevResource(green, &resource, CU_DEV_RESOURCE_TYPE_SM);
        return {found.primary, resource.sm.smCount};  // NOLINT(cppcoreguidelines-pro-type-union-access)
    }
#endif
    cuda().cuStreamGetCtx(stream, &found.primary);
    return found;
}

// The query for the latest nodes can fail after a programmatic launch, so it is made only after the library's kernel.
CaptureInfo CaptureInfo::of(CUstream stream, bool with_latest) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph graph = nullptr;
    const CUgraphNode* nodes = nullptr;
    size_t count = 0;
    const CUresult result =
        cuda().cuStreamGetCaptureInfo.unchecked(stream, &status, &id, &graph, with_latest ? &nodes : nullptr,
#if CUDA_VERSION >= 13000
                                                nullptr,
#endif
                                                with_latest ? &count : nullptr);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        throw Error(
            COMM_ERR_UNSUPPORTED,
            "the default stream cannot be used while a blocking stream is captured into a CUDA graph: pass that "
            "stream");
    }
    check(result, "cuStreamGetCaptureInfo");
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        throw Error(COMM_ERR_DEVICE,
                    "an earlier error has spoilt the stream's capture into a CUDA graph: end the capture");
    if (status == CU_STREAM_CAPTURE_STATUS_NONE) return {};
    return {id, graph, {nodes, nodes + count}};
}

std::shared_ptr<Workspace> lease_workspace(int ordinal) {
    const Context& context = Context::of(ordinal);
    const Current current(context.handle);
    std::unique_ptr<CudaWorkspace> leased;
    std::vector<std::unique_ptr<CudaWorkspace>> spares = Spares::take_all();
    const OnExit put_back([&] {
        for (std::unique_ptr<CudaWorkspace>& spare : spares) {
            if (spare) Spares::put(std::move(spare));
        }
    });
    for (std::unique_ptr<CudaWorkspace>& spare : spares) {
        if (!spare->is_free_for(context) || leased) continue;  // each is asked, for its peers' sake
        spare->recycle();
        std::swap(leased, spare);
    }
    if (!leased) leased = std::make_unique<CudaWorkspace>(context);
    return {leased.release(), [](CudaWorkspace* workspace) {
                if (workspace->drained && workspace->status_page) workspace->status_page->leave();
                Spares::put(std::unique_ptr<CudaWorkspace>(workspace));
            }};
}

}  // namespace comm::gpu
