// A stand-in for the part of libcudart that PyTorch's streams, events, allocator and graphs call, on the stand-in
// driver. NVIDIA's own runtime needs a driver's private interfaces. Preload this one. It runs no kernel: see
// kernels.py.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <utility>

namespace {

cudaError_t& last_error() {
    thread_local cudaError_t error = cudaSuccess;
    return error;
}

// The runtime's codes are the driver's.
cudaError_t noted(CUresult result) {
    const auto error = static_cast<cudaError_t>(result);
    if (error != cudaSuccess && error != cudaErrorNotReady) last_error() = error;
    return error;
}

// A thread without a context gets that of device 0.
template <class... Parameters, class... Arguments>
cudaError_t call(CUresult (*function)(Parameters...), Arguments... arguments) {
    CUcontext current = nullptr;
    if (cuCtxGetCurrent(&current) != CUDA_SUCCESS || current == nullptr) {
        if (const cudaError_t error = cudaSetDevice(0); error != cudaSuccess) return error;
    }
    return noted(function(arguments...));
}

CUdeviceptr on_gpu(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error(); }

cudaError_t cudaDriverGetVersion(int* version) { return noted(cuDriverGetVersion(version)); }

// PyTorch asks at once for every function that it may ever need.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* result) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (*function == nullptr) *function = reinterpret_cast<void*>(unsupported);
    if (result != nullptr) *result = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
    const cudaError_t error = noted(cuInit(0));
    return error != cudaSuccess ? error : noted(cuDeviceGetCount(count));
}

cudaError_t cudaSetDevice(int device) {
    CUcontext context = nullptr;
    CUresult result = cuInit(0);
    if (result == CUDA_SUCCESS) result = cuDevicePrimaryCtxRetain(&context, device);
    return noted(result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result);
}

cudaError_t cudaGetDevice(int* device) { return call(cuCtxGetDevice, device); }
cudaError_t cudaDeviceSynchronize() { return call(cuCtxSynchronize); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    *properties = {};
    properties->totalGlobalMem = size_t{16} << 30;
    properties->warpSize = 32;
    cuDeviceGetAttribute(&properties->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    cuDeviceGetAttribute(&properties->multiProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    return noted(cuDeviceGetName(static_cast<char*>(properties->name), sizeof properties->name, device));
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
    return call(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(pointer), bytes);
}
cudaError_t cudaFree(void* pointer) { return pointer == nullptr ? cudaSuccess : call(cuMemFree, on_gpu(pointer)); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
    return call(cuMemHostAlloc, pointer, bytes, flags);
}
cudaError_t cudaFreeHost(void* pointer) { return call(cuMemFreeHost, pointer); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    switch (kind) {
    case cudaMemcpyHostToDevice: return call(cuMemcpyHtoDAsync, on_gpu(to), from, bytes, stream);
    case cudaMemcpyDeviceToHost: return call(cuMemcpyDtoHAsync, to, on_gpu(from), bytes, stream);
    case cudaMemcpyDeviceToDevice: return call(cuMemcpyDtoDAsync, on_gpu(to), on_gpu(from), bytes, stream);
    default: return noted(unsupported());
    }
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
    return call(cuMemsetD8Async, on_gpu(to), static_cast<unsigned char>(value), bytes, stream);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    *least = 0;
    *greatest = -1;
    return cudaSuccess;
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
    return call(cuStreamCreate, stream, flags);
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return call(cuStreamQuery, stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return call(cuStreamSynchronize, stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return call(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) { return call(cuEventCreate, event, flags); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return call(cuEventDestroy, event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return call(cuEventRecord, event, stream); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return flags == cudaEventRecordDefault ? cudaEventRecord(event, stream) : noted(unsupported());
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return call(cuEventQuery, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return call(cuEventSynchronize, event); }

// The stand-in has no clock, and DDP only logs this.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t /*start*/, cudaEvent_t end) {
    *milliseconds = 0;
    return cudaEventQuery(end);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
    return call(cuThreadExchangeStreamCaptureMode, reinterpret_cast<CUstreamCaptureMode*>(mode));
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    return call(cuStreamIsCapturing, stream, reinterpret_cast<CUstreamCaptureStatus*>(status));
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                                     size_t* count) {
    return call(cuStreamGetCaptureInfo, stream, reinterpret_cast<CUstreamCaptureStatus*>(status),
                reinterpret_cast<cuuint64_t*>(id), graph, nodes, reinterpret_cast<const CUgraphEdgeData**>(edges),
                count);
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return call(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    return call(cuStreamEndCapture, stream, graph);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
    return call(cuGraphGetNodes, graph, nodes, count);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return call(cuGraphDestroy, graph); }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
    return call(cuGraphInstantiate, executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return call(cuGraphLaunch, executable, stream);
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return call(cuGraphExecDestroy, executable); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// What nvcc makes of <<<...>>> begins here, and skips the launch on failure. So a kernel is an error, and never lost.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" unsigned __cudaPushCallConfiguration(dim3 /*grid*/, dim3 /*block*/, size_t /*shared*/, CUstream /*stream*/) {
    return noted(unsupported());
}
