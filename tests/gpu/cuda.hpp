// CUDA for tests: whichever libcuda.so.1 the loader finds, which is the stand-in unless `tools/dev gpu-test` runs them.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <doctest/doctest.h>

#include <cstddef>
#include <functional>
#include <string>

#define CUDA_SYMBOL(name) #name
// CUDA(cuInit) is that function, and REQUIRE_CUDA(cuInit, 0) calls it.
#define CUDA(name) reinterpret_cast<decltype(&(name))>(cuda::find(CUDA_SYMBOL(name)))
#define REQUIRE_CUDA(name, ...) cuda::require_success(CUDA(name)(__VA_ARGS__), #name)

namespace cuda {

inline void* find(const char* symbol) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    void* const found = library == nullptr ? nullptr : dlsym(library, symbol);
    if (found == nullptr) FAIL("there is no libcuda.so.1 with ", std::string(symbol));
    return found;
}

inline void require_success(CUresult result, const char* call) {
    if (result != CUDA_SUCCESS) FAIL(std::string(call), " gave ", static_cast<int>(result));
}

// Makes a GPU this thread's, and returns its ordinal. Ranks share GPUs where there are too few.
inline int use_gpu(int rank) {
    int count = 0;
    CUdevice device = 0;
    CUcontext context = nullptr;
    REQUIRE_CUDA(cuInit, 0);
    REQUIRE_CUDA(cuDeviceGetCount, &count);
    REQUIRE_CUDA(cuDeviceGet, &device, rank % count);
    REQUIRE_CUDA(cuDevicePrimaryCtxRetain, &context, device);
    REQUIRE_CUDA(cuCtxSetCurrent, context);
    return rank % count;
}

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

inline void* allocate(size_t bytes) {
    CUdeviceptr address = 0;
    REQUIRE_CUDA(cuMemAlloc, &address, bytes);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline CUstream make_stream() {
    CUstream stream = nullptr;
    REQUIRE_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

// What `work` has put on a stream. It may be destroyed while it runs.
class Graph {
public:
    Graph(CUstream stream, const std::function<void()>& work) {
        CUgraph graph = nullptr;
        REQUIRE_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        work();
        REQUIRE_CUDA(cuStreamEndCapture, stream, &graph);
        REQUIRE_CUDA(cuGraphInstantiate, &executable_, graph, 0);
        REQUIRE_CUDA(cuGraphDestroy, graph);
    }
    Graph(const Graph&) = delete;
    ~Graph() { CHECK(CUDA(cuGraphExecDestroy)(executable_) == CUDA_SUCCESS); }

    void launch(CUstream stream) const { REQUIRE_CUDA(cuGraphLaunch, executable_, stream); }

private:
    CUgraphExec executable_ = nullptr;
};

}  // namespace cuda
