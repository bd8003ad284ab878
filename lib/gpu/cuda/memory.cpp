// GPU memory as regions, which network cards can register.
#include <fcntl.h>

#include "lib/gpu/cuda/context.hpp"
#include "lib/gpu/gpu.hpp"

namespace comm::gpu {
namespace {

// Allocations whose last hold has gone.
using Unheld = Unused<std::pair<const Context*, CUdeviceptr>>;

// With the context current. Where there is no dma-buf, a NIC may still register the memory by its address.
GpuMemory prepare_for_nics(const Context& context, MutableBytes memory) {
    const CUdeviceptr address = device_pointer(memory.data());
    // NVIDIA's GPUDirect manual asks for this, so that cuMemcpy has ended before a NIC reads. Memory from cuMemCreate
    // does not take it.
    const unsigned enabled = 1;
    cuda().cuPointerSetAttribute.unchecked(&enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
    GpuMemory prepared{.dmabuf = {}, .gpu = context.pci_address};
    if (!context.exports_dmabuf) return prepared;

    const size_t offset = address % page_size();
    int exported = -1;
    if (cuda().cuMemGetHandleForAddressRange.unchecked(&exported, address - offset,
                                                       round_up(offset + memory.size(), page_size()),
                                                       CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) != CUDA_SUCCESS) {
        return prepared;
    }
    fcntl(exported, F_SETFD, FD_CLOEXEC);  // which the manual does not promise
    prepared.dmabuf = Descriptor::from([exported] { return exported; });
    prepared.offset = offset;
    return prepared;
}

}  // namespace

Hold gpu_region(MutableBytes callers) {
    if (cuda_if_loaded() == nullptr) return nullptr;
    const PointerFacts facts = PointerFacts::of(callers.data());
    if (facts.managed != 0) {
        throw Error(COMM_ERR_ARGUMENT, "pointer is managed memory, which moves, and so cannot be registered");
    }
    if (facts.type != CU_MEMORYTYPE_DEVICE) return nullptr;
    const Context& context = Context::of(facts.ordinal);
    const Current current(context.handle);
    return std::make_shared<Region>(callers, prepare_for_nics(context, callers));
}

Hold allocate_on_gpu(int ordinal, size_t bytes) {
    free_unheld();
    const Context& context = Context::of(ordinal);
    const Current current(context.handle);
    bytes = round_up(std::max<size_t>(bytes, 1), page_size());
    Owner<std::byte> owner = make_gpu_memory(bytes);
    const MutableBytes memory(owner.get(), bytes);
    auto region = std::make_unique<Region>(memory, prepare_for_nics(context, memory));
    return {region.release(), [&context, address = device_pointer(owner.release())](const Region* last) {
                delete last;
                Unheld::put({&context, address});
            }};
}

void free_unheld() {
    for (const auto& [context, address] : Unheld::take_all()) {
        if (context->was_reset()) continue;  // the address may be another allocation's by now
        const Current current(context->handle);
        cuda().cuMemFree(address);
    }
}

}  // namespace comm::gpu
