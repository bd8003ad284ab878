#include "memory.h"

#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

/* cuda.h renames some functions to their latest versions, so the name is expanded before it is quoted. */
#define QUOTED(name) #name
#define DRIVER(function, ...) \
    EXPECT(((__typeof__(&function))dlsym(driver, QUOTED(function)))(__VA_ARGS__) == CUDA_SUCCESS)

static void* driver;
static CUstream the_stream;

void fail(const char* file, int line, const char* condition) {
    fprintf(stderr, "%s:%d: %s is false; the last error is: %s\n", file, line, condition, ncclGetLastError(NULL));
    _Exit(EXIT_FAILURE);
}

void use_device(void) {
    EXPECT((driver = dlopen("libcuda.so.1", RTLD_NOW)) != NULL);
    CUdevice device;
    CUcontext context;
    DRIVER(cuInit, 0);
    DRIVER(cuDeviceGet, &device, 0);
    DRIVER(cuDevicePrimaryCtxRetain, &context, device);
    DRIVER(cuCtxPushCurrent, context);
    DRIVER(cuStreamCreate, &the_stream, CU_STREAM_NON_BLOCKING);
}

cudaStream_t stream(void) { return the_stream; }

void* upload(const void* values, size_t bytes) {
    CUdeviceptr address = 0;
    if (driver != NULL) DRIVER(cuMemAlloc, &address, bytes);
    void* const buffer = driver != NULL ? (void*)address : malloc(bytes);
    overwrite(buffer, values, bytes);
    return buffer;
}

void overwrite(void* buffer, const void* values, size_t bytes) {
    if (driver == NULL) return (void)memcpy(buffer, values, bytes);
    DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr)buffer, values, bytes, the_stream);
    DRIVER(cuStreamSynchronize, the_stream);
}

void download(void* values, const void* buffer, size_t bytes) {
    if (driver == NULL) return (void)memcpy(values, buffer, bytes);
    /* A copy to pageable memory would wait inside the driver, where it can keep other threads out. */
    DRIVER(cuStreamSynchronize, the_stream);
    DRIVER(cuMemcpyDtoHAsync, values, (CUdeviceptr)buffer, bytes, the_stream);
    DRIVER(cuStreamSynchronize, the_stream);
}

void begin_capture(void) { DRIVER(cuStreamBeginCapture, the_stream, CU_STREAM_CAPTURE_MODE_GLOBAL); }

cudaGraphExec_t end_capture(void) {
    CUgraph graph;
    CUgraphExec executable;
    DRIVER(cuStreamEndCapture, the_stream, &graph);
    DRIVER(cuGraphInstantiate, &executable, graph, 0);
    DRIVER(cuGraphDestroy, graph);
    return executable;
}

void replay(cudaGraphExec_t graph) { DRIVER(cuGraphLaunch, graph, the_stream); }
