// The memory that CUDA gives. In a build without it, both functions fail the test.
#pragma once

#include "tests/conformance/buffer.hpp"

namespace conformance {

// Before init, so that the communicator has a device.
void use_gpu(int rank);
std::unique_ptr<Buffer> allocate_with_cuda(Memory memory, size_t bytes);

}  // namespace conformance
