// Devices, contexts, and the rules of every call.
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#include "tests/gpu/driver/standin.hpp"

namespace standin {
namespace {

std::string variable(const char* name, const char* otherwise) {
    const char* const value = secure_getenv(name);
    return value != nullptr ? value : otherwise;
}

// Never destroyed, since its threads outlive main.
struct State {
    std::mutex mutex;
    std::condition_variable changed;
    bool initialised = false;
    std::vector<Gpu> gpus{std::stoul(variable("STANDIN_GPUS", "2"))};
    std::string failing = variable("STANDIN_FAIL", "");
    std::map<std::string, long, std::less<>> calls;
};

State& state() {
    static State& only = *new State;
    return only;
}

std::vector<Gpu*>& context_stack() {
    thread_local std::vector<Gpu*> stack;
    return stack;
}

CUstreamCaptureMode& capture_mode() {
    thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    return mode;
}

void refuse_library_threads(std::string_view function) {
    std::array<char, 16> thread{};
    prctl(PR_GET_NAME, thread.data());
    const std::string_view name = thread.data();
    if (name == "comm-progress" || name == "comm-control" || name == "user objects")
        die(std::string(name) + " called " + std::string(function));
}

}  // namespace

Lock lock() { return Lock(state().mutex); }
std::condition_variable& changed() { return state().changed; }

Gpu& gpu_of(CUdevice device) {
    require(device >= 0 && device < std::ssize(state().gpus), CUDA_ERROR_INVALID_DEVICE);
    return state().gpus[static_cast<size_t>(device)];
}

void die(std::string_view why) {
    static_cast<void>(std::fprintf(stderr, "stand-in CUDA driver: %.*s\n", static_cast<int>(why.size()), why.data()));
    std::abort();
}

long count(std::string_view what, long more) { return state().calls[std::string(what)] += more; }

bool fails(std::string_view function) {
    const std::string name(function.substr(0, function.find("_v")));
    count(name);
    return ("," + state().failing + ",").find("," + name + ",") != std::string::npos;
}

void refuse_during_capture(const Gpu& gpu) {
    require(capture_mode() == CU_STREAM_CAPTURE_MODE_RELAXED ||
                std::ranges::none_of(gpu.streams, [](CUstream stream) { return stream->capture != nullptr; }),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult call(const char* function, const std::function<void(Lock&)>& body) {
    refuse_library_threads(function);
    Lock held = lock();
    if (fails(function)) return CUDA_ERROR_UNKNOWN;
    if (!state().initialised && std::string_view(function) != "cuInit") return CUDA_ERROR_NOT_INITIALIZED;
    try {
        body(held);
        return CUDA_SUCCESS;
    } catch (const CUresult result) {
        return result;
    }
}

CUresult call_on_gpu(const char* function, const std::function<void(Gpu&, Lock&)>& body) {
    return call(function, [&](Lock& held) {
        require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
        body(gpu_of(context_stack().back()->ordinal), held);
    });
}

CUgreenCtx current_green() { return context_stack().empty() ? nullptr : context_stack().back()->green; }

}  // namespace standin

using namespace standin;

void standin_fail(const char* function) {
    const Lock held = lock();
    state().failing = function != nullptr ? function : "";
}

long standin_calls(const char* function) {
    const Lock held = lock();
    return state().calls[function];
}

CUresult cuInit(unsigned flags) {
    return call(__func__, [&](Lock&) {
        require(flags == 0);
        require(!state().gpus.empty(), CUDA_ERROR_NO_DEVICE);
        for (int ordinal = 0; Gpu& gpu : state().gpus) gpu.ordinal = ordinal++;
        state().initialised = true;
    });
}

CUresult cuDriverGetVersion(int* version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
    *name = nullptr;
    if (error == CUDA_ERROR_UNKNOWN) *name = "CUDA_ERROR_UNKNOWN";
    if (error == CUDA_ERROR_NO_DEVICE) *name = "CUDA_ERROR_NO_DEVICE";
    return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
    return call(__func__, [&](Lock&) { *count = static_cast<int>(state().gpus.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return call(__func__, [&](Lock&) { *device = gpu_of(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    return call(__func__, [&](Lock&) {
        require(std::snprintf(name, static_cast<size_t>(length), "stand-in %d", gpu_of(device).ordinal) > 0);
    });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return call(__func__, [&](Lock&) {
        gpu_of(device);
        const std::map<CUdevice_attribute, int> values{{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
                                                       {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
                                                       {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, Gpu::multiprocessors},
                                                       {CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 1},
                                                       {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0},
                                                       {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 0x10 + device},
                                                       {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 0}};
        require(values.contains(attribute));
        *value = values.at(attribute);
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return call(__func__, [&](Lock&) { *context = &gpu_of(device); });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return call(__func__, [&](Lock&) { gpu_of(device); });
}

// For PyTorch. The stand-in's contexts always exist.
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
    return call(__func__, [&](Lock&) {
        gpu_of(device);
        *flags = 0;
        *active = 1;
    });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
    return call(__func__,
                [&](Lock&) { *id = context->resets * state().gpus.size() + static_cast<size_t>(context->ordinal); });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    return call(__func__, [&](Lock&) { *context = context_stack().empty() ? nullptr : context_stack().back(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return call(__func__, [&](Lock&) {
        if (!context_stack().empty()) context_stack().pop_back();
        if (context != nullptr) context_stack().push_back(context);
    });
}

CUresult cuCtxPushCurrent(CUcontext context) {
    return call(__func__, [&](Lock&) {
        require(context != nullptr);
        context_stack().push_back(context);
    });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    return call(__func__, [&](Lock&) {
        require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
        if (context != nullptr) *context = context_stack().back();
        context_stack().pop_back();
    });
}

CUresult cuCtxGetDevice(CUdevice* device) {
    return call_on_gpu(__func__, [&](const Gpu& gpu, Lock&) { *device = gpu.ordinal; });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        require(flags == 0);
        require(peer != &gpu, CUDA_ERROR_INVALID_CONTEXT);
        require(gpu.peers.insert(peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    return call(__func__, [&](Lock&) { std::swap(*mode, capture_mode()); });
}

CUresult cuCtxSynchronize() {
    return call_on_gpu(__func__, [](Gpu& gpu, Lock& held) { synchronize(held, gpu); });
}
