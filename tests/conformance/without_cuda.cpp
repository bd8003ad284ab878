#include <stdexcept>

#include "tests/conformance/gpu_buffer.hpp"

namespace conformance {

void use_gpu(int /*rank*/) { throw std::invalid_argument("CONFORMANCE_MEMORY needs a build with CUDA"); }

void replay(int /*times*/, const std::function<void(void*)>& /*submit*/) { use_gpu(0); }
void await_replays() { use_gpu(0); }

std::unique_ptr<Buffer> allocate_with_cuda(Memory /*memory*/, size_t /*bytes*/) {
    throw std::invalid_argument("CONFORMANCE_MEMORY needs a build with CUDA");
}

}  // namespace conformance
