#pragma once

#include "lib/device/cuda/driver.hpp"

namespace comm::device {

// A GPU's primary context, which the CUDA runtime uses too, with the mover loaded. It lasts as long as the process.
struct Context {
    // Throws if there is no such GPU, or if it cannot run the mover.
    static const Context& of(int ordinal);

    int ordinal = 0;
    CUcontext handle = nullptr;
    CUfunction mover = nullptr;
    unsigned blocks = 0;
    unsigned threads = 0;
    bool exports_dmabuf = false;
};

}  // namespace comm::device
