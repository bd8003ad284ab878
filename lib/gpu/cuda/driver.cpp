#include "lib/gpu/cuda/driver.hpp"

#include <array>

namespace comm::gpu {

constexpr const char* library_name = "libcuda.so.1";

void check(CUresult result, const char* call) {
    if (result == CUDA_SUCCESS) return;
    const char* name = nullptr;
    if (cuda().cuGetErrorName.unchecked(result, &name) != CUDA_SUCCESS) name = "an unknown error";
    throw Error(COMM_ERR_DEVICE, "{} gave {} ({})", call, name, static_cast<int>(result));
}

// Never closed, since its contexts last as long as the process.
void* Driver::open_library() {
    void* const library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Error(COMM_ERR_UNSUPPORTED, "cannot load {} (install NVIDIA's driver)", library_name);
    return library;
}

void* Driver::find(void* library, const char* symbol) {
    void* const address = dlsym(library, symbol);
    if (address == nullptr) {
        throw Error(COMM_ERR_UNSUPPORTED, "{} lacks {} (install a driver for CUDA {})", library_name, symbol,
                    CUDA_VERSION / 1000);
    }
    return address;
}

const Driver& cuda() {
    static const Driver loaded;
    return loaded;
}

const Driver* cuda_if_loaded() {
    void* const library = dlopen(library_name, RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) return nullptr;
    dlclose(library);
    try {
        return &cuda();
    } catch (const Error&) {
        return nullptr;
    }
}

Current::Current(CUcontext context) {
    cuda().cuCtxPushCurrent(context);
    cuda().cuThreadExchangeStreamCaptureMode.unchecked(&mode_);
}

Current::~Current() {
    cuda().cuThreadExchangeStreamCaptureMode.unchecked(&mode_);
    CUcontext popped = nullptr;
    cuda().cuCtxPopCurrent.unchecked(&popped);
}

Owner<std::byte> make_gpu_memory(size_t bytes) {
    CUdeviceptr address = 0;
    cuda().cuMemAlloc(&address, bytes);
    return {pointer_to(address), [](std::byte* memory) { cuda().cuMemFree.unchecked(device_pointer(memory)); }};
}

// With unified addressing, kernels reach it at the host's own address.
Owner<std::byte> make_pinned_memory(size_t bytes) {
    void* address = nullptr;
    cuda().cuMemHostAlloc(&address, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    return {static_cast<std::byte*>(address), [](std::byte* memory) { cuda().cuMemFreeHost.unchecked(memory); }};
}

Owner<std::byte> open_ipc_memory(const CUipcMemHandle& handle) {
    CUdeviceptr address = 0;
    cuda().cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    return {pointer_to(address),
            [](std::byte* memory) { cuda().cuIpcCloseMemHandle.unchecked(device_pointer(memory)); }};
}

Owner<CUevent_st> make_event() {
    CUevent made = nullptr;
    cuda().cuEventCreate(&made, CU_EVENT_DISABLE_TIMING);
    return {made, [](CUevent event) { cuda().cuEventDestroy.unchecked(event); }};
}

Owner<CUstream_st> make_stream() {
    CUstream made = nullptr;
    cuda().cuStreamCreate(&made, CU_STREAM_NON_BLOCKING);
    return {made, [](CUstream stream) { cuda().cuStreamDestroy.unchecked(stream); }};
}

PointerFacts PointerFacts::of(const void* pointer) {
    PointerFacts facts;
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    std::array<void*, 4> answers{&facts.type, &facts.managed, &facts.ordinal, &facts.for_kernels};
    const CUresult result = cuda().cuPointerGetAttributes.unchecked(attributes.size(), attributes.data(),
                                                                    answers.data(), device_pointer(pointer));
    // The manual promises both zeros and an invalid context for a pointer that is not CUDA's.
    if (result == CUDA_ERROR_INVALID_CONTEXT) return {};
    // A driver that has not started, or cannot, has no memory.
    if (result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_STUB_LIBRARY || result == CUDA_ERROR_NO_DEVICE) {
        return {};
    }
    check(result, "cuPointerGetAttributes");
    return facts;
}

}  // namespace comm::gpu
