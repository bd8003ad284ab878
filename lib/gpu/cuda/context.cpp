#include "lib/gpu/cuda/context.hpp"

#include <list>
#include <map>

#include "lib/gpu/gpu.hpp"
#include "lib/gpu/kernel/context.hpp"

extern "C" const unsigned long long comm_kernel_image[];

namespace comm::gpu {
namespace {

CUdevice find_device(int ordinal) {
    int count = 0;
    try {
        cuda().cuInit(0);
        cuda().cuDeviceGetCount(&count);
    } catch (const Error& error) {
        throw Error(COMM_ERR_UNSUPPORTED, "no GPU can be used: {}", error.what());
    }
    if (ordinal >= count) {
        throw Error(COMM_ERR_ARGUMENT, "device is {}, but this process sees {} GPUs (see CUDA_VISIBLE_DEVICES)",
                    ordinal, count);
    }
    CUdevice device = 0;
    cuda().cuDeviceGet(&device, ordinal);
    return device;
}

Context open(int ordinal) {
    const CUdevice device = find_device(ordinal);
    const auto attribute = [device](CUdevice_attribute which) {
        int value = 0;
        cuda().cuDeviceGetAttribute(&value, which, device);
        return value;
    };
    if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) < 8 ||
        attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING) == 0) {
        throw Error(COMM_ERR_UNSUPPORTED,
                    "GPU {} lacks compute capability 8.0 or unified addressing (for host buffers alone, set the "
                    "config's device to COMM_HOST)",
                    ordinal);
    }
    Context context{.ordinal = ordinal, .device = device};
    cuda().cuDevicePrimaryCtxRetain(&context.handle, device);
    cuda().cuCtxGetId(context.handle, &context.id);
    const Current current(context.handle);
    // Getting the function loads it now. Loaded lazily, at a launch, it could wait for a kernel that waits for it.
    CUmodule module = nullptr;
    cuda().cuModuleLoadData(&module, comm_kernel_image);
    cuda().cuModuleGetFunction(&context.kernel, module, "comm_kernel");
    int threads = 0;
    cuda().cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, context.kernel);
    context.threads = static_cast<unsigned>(threads);
    cuda().cuFuncSetAttribute(context.kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                              sizeof(kernel::BlockState));
    context.multiprocessors = static_cast<unsigned>(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    context.exports_dmabuf = attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0;
    context.pci_address = {.domain = static_cast<uint32_t>(attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)),
                           .bus = static_cast<uint8_t>(attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)),
                           .device = static_cast<uint8_t>(attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID))};
    return context;
}

}  // namespace

const Context& Context::of(int ordinal) {
    static std::mutex mutex;
    static auto& opened = *new std::map<int, std::list<Context>>;
    const std::scoped_lock lock(mutex);
    std::list<Context>& lives = opened[ordinal];
    if (lives.empty() || lives.back().was_reset()) lives.push_back(open(ordinal));
    return lives.back();
}

bool Context::was_reset() const {
    unsigned long long now = 0;
    return cuda().cuCtxGetId.unchecked(handle, &now) != CUDA_SUCCESS || now != id;
}

void require_gpu(int ordinal) { Context::of(ordinal); }

PciAddress pci_address(int ordinal) { return Context::of(ordinal).pci_address; }

int current_gpu() {
    CUcontext context = nullptr;
    if (cuda_if_loaded() == nullptr || cuda().cuCtxGetCurrent.unchecked(&context) != CUDA_SUCCESS ||
        context == nullptr) {
        return COMM_HOST;
    }
    CUdevice current = 0;
    cuda().cuCtxGetDevice(&current);
    int ordinal = 0;
    while (find_device(ordinal) != current) ++ordinal;
    return ordinal;
}

}  // namespace comm::gpu
