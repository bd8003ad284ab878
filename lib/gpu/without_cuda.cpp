#include "lib/base/error.hpp"
#include "lib/gpu/gpu.hpp"

namespace comm::gpu {
namespace {

[[noreturn]] void refuse() { throw Error(COMM_ERR_UNSUPPORTED, "this libcomm was built without CUDA"); }

}  // namespace

int current_gpu() { return COMM_HOST; }
void require_gpu(int /*ordinal*/) { refuse(); }
PciAddress pci_address(int /*ordinal*/) { refuse(); }
std::shared_ptr<Workspace> lease_workspace(int /*ordinal*/) { refuse(); }
void enqueue_kernel(std::span<const KernelRow> /*rows*/, std::span<void* const> /*streams*/) { refuse(); }
Hold gpu_region(MutableBytes /*callers*/) { return nullptr; }
Hold allocate_on_gpu(int /*ordinal*/, size_t /*bytes*/) { refuse(); }
void free_unheld() {}

}  // namespace comm::gpu
