#pragma once

#include "lib/gpu/cuda/driver.hpp"

namespace comm::gpu {

// A GPU's primary context, which the CUDA runtime uses too, with the worker loaded. It lasts as long as the process.
struct Context {
    // Throws if there is no such GPU, or if it cannot run the worker. After a reset it returns another.
    static const Context& of(int ordinal);

    // cudaDeviceReset keeps the handle, but destroys all that was made with it, which must not be touched again.
    [[nodiscard]] bool was_reset() const;

    int ordinal = 0;
    CUcontext handle = nullptr;
    unsigned long long id = 0;
    CUfunction worker = nullptr;
    unsigned blocks = 0;
    unsigned threads = 0;
    bool exports_dmabuf = false;
};

}  // namespace comm::gpu
