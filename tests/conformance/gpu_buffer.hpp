// The memory that CUDA gives. In a build without it, both functions fail the test.
#pragma once

#include <functional>

#include "tests/conformance/buffer.hpp"

namespace conformance {

// Before init, so that the communicator has a device.
void use_gpu(int rank);
std::unique_ptr<Buffer> allocate_with_cuda(Memory memory, size_t bytes);

// Captures what `submit(stream)` does into a graph, launches that on the legacy stream so many times, and destroys it.
void replay(int times, const std::function<void(void* stream)>& submit);
void await_replays();

}  // namespace conformance
