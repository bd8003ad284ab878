// libcuda, opened at run time, and the owners of its objects.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <memory>

#include "lib/base/bytes.hpp"
#include "lib/base/error.hpp"

// cuda.h renames many functions to the version that it declares, so a name is expanded before it is looked up.
#define COMM_CUDA_TEXT(symbol) #symbol
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member of that name
#define COMM_CUDA_FUNCTION(name) \
    Function<decltype(::name)> name { find(library_, COMM_CUDA_TEXT(name)), #name }
// Its `unchecked` is null in an older driver.
#define COMM_CUDA_NEWER_FUNCTION(name) \
    Function<decltype(::name)> name { dlsym(library_, COMM_CUDA_TEXT(name)), #name }
// NOLINTEND(bugprone-macro-parentheses)

namespace comm::gpu {

// Throws COMM_ERR_DEVICE, naming the call and the result.
void check(CUresult result, const char* call);

class Driver {
    static void* open_library();
    static void* find(void* library, const char* symbol);

    template <class Signature>
    struct Function;
    template <class... Parameters>
    struct Function<CUresult(Parameters...)> {
        Function(void* address, const char* its_name)
            : unchecked(reinterpret_cast<decltype(unchecked)>(address)), name(its_name) {}
        void operator()(Parameters... arguments) const { check(unchecked(arguments...), name); }

        CUresult (*unchecked)(Parameters...);
        const char* name;
    };

    void* library_ = open_library();

public:
    COMM_CUDA_FUNCTION(cuInit);
    COMM_CUDA_FUNCTION(cuGetErrorName);
    COMM_CUDA_FUNCTION(cuDeviceGetCount);
    COMM_CUDA_FUNCTION(cuDeviceGet);
    COMM_CUDA_FUNCTION(cuDeviceGetAttribute);
    COMM_CUDA_FUNCTION(cuDevicePrimaryCtxRetain);
    COMM_CUDA_FUNCTION(cuCtxGetCurrent);
    COMM_CUDA_FUNCTION(cuCtxGetDevice);
    COMM_CUDA_FUNCTION(cuCtxGetId);
    COMM_CUDA_FUNCTION(cuCtxPushCurrent);
    COMM_CUDA_FUNCTION(cuCtxPopCurrent);
    COMM_CUDA_FUNCTION(cuCtxEnablePeerAccess);
    COMM_CUDA_FUNCTION(cuThreadExchangeStreamCaptureMode);
    COMM_CUDA_FUNCTION(cuModuleLoadData);
    COMM_CUDA_FUNCTION(cuModuleGetFunction);
    COMM_CUDA_FUNCTION(cuFuncGetAttribute);
    COMM_CUDA_FUNCTION(cuFuncSetAttribute);
    COMM_CUDA_FUNCTION(cuLaunchKernel);
    COMM_CUDA_FUNCTION(cuMemAlloc);
    COMM_CUDA_FUNCTION(cuMemFree);
    COMM_CUDA_FUNCTION(cuMemHostAlloc);
    COMM_CUDA_FUNCTION(cuMemFreeHost);
    COMM_CUDA_FUNCTION(cuMemsetD8Async);
    COMM_CUDA_FUNCTION(cuMemcpyHtoDAsync);
    COMM_CUDA_FUNCTION(cuMemGetHandleForAddressRange);
    COMM_CUDA_FUNCTION(cuPointerGetAttributes);
    COMM_CUDA_FUNCTION(cuPointerSetAttribute);
    COMM_CUDA_FUNCTION(cuIpcGetMemHandle);
    COMM_CUDA_FUNCTION(cuIpcOpenMemHandle);
    COMM_CUDA_FUNCTION(cuIpcCloseMemHandle);
    COMM_CUDA_FUNCTION(cuStreamCreate);
    COMM_CUDA_FUNCTION(cuStreamDestroy);
    COMM_CUDA_FUNCTION(cuStreamGetCtx);
    COMM_CUDA_FUNCTION(cuStreamGetCaptureInfo);
    COMM_CUDA_FUNCTION(cuStreamWaitEvent);
    COMM_CUDA_FUNCTION(cuEventCreate);
    COMM_CUDA_FUNCTION(cuEventDestroy);
    COMM_CUDA_FUNCTION(cuEventRecord);
    COMM_CUDA_FUNCTION(cuEventQuery);
    COMM_CUDA_FUNCTION(cuGraphAddEventRecordNode);
    COMM_CUDA_FUNCTION(cuGraphRetainUserObject);
    COMM_CUDA_FUNCTION(cuUserObjectCreate);
    COMM_CUDA_FUNCTION(cuUserObjectRelease);
#if CUDA_VERSION >= 12050
    COMM_CUDA_NEWER_FUNCTION(cuStreamGetCtx_v2);
    COMM_CUDA_NEWER_FUNCTION(cuGreenCtxGetDevResource);
#endif
};

// Throws COMM_ERR_UNSUPPORTED if the machine has no driver, or too old a one.
const Driver& cuda();
// The same if the process has loaded a usable driver already, and otherwise null.
const Driver* cuda_if_loaded();

// Makes a context this thread's for a while, and leaves the caller's as it was. Meanwhile the thread's capture mode is
// relaxed: otherwise an allocation or a query would fail, and spoil any graph that another stream is capturing.
class Current {
public:
    explicit Current(CUcontext context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Each needs its context to be current when it ends.
template <class Object>
using Owner = std::unique_ptr<Object, void (*)(Object*)>;

Owner<std::byte> make_gpu_memory(size_t bytes);
Owner<std::byte> make_pinned_memory(size_t bytes);
Owner<std::byte> open_ipc_memory(const CUipcMemHandle& handle);
Owner<CUevent_st> make_event();
Owner<CUstream_st> make_stream();

inline CUdeviceptr device_pointer(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline std::byte* pointer_to(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

// What CUDA knows of an address. All is zero for memory that it does not know.
struct PointerFacts {
    unsigned type = 0;  // a CUmemorytype
    unsigned managed = 0;
    int ordinal = 0;
    CUdeviceptr for_kernels = 0;

    static PointerFacts of(const void* pointer);
};

}  // namespace comm::gpu
