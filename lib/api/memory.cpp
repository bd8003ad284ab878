#include "lib/api/boundary.hpp"
#include "lib/api/fork.hpp"
#include "lib/gpu/gpu.hpp"
#include "lib/memory/pool.hpp"

using namespace comm;

namespace {

void check_length(size_t bytes) {
    if (bytes > COMM_MAX_BYTES) {
        throw Error(COMM_ERR_ARGUMENT, "bytes is {}, above the limit of {}", bytes, COMM_MAX_BYTES);
    }
}

Hold region_for(MutableBytes callers) {
    if (cuda_usable()) {
        const ForkGuard guard;
        if (Hold on_gpu = gpu::gpu_region(callers)) return on_gpu;
    }
    return std::make_shared<Region>(callers);
}

}  // namespace

comm_status_t comm_mem_alloc(size_t bytes, int device, void** pointer) {
    return guarded([&] {
        required(pointer, "pointer") = nullptr;
        check_length(bytes);
        if (device < COMM_HOST) throw Error(COMM_ERR_ARGUMENT, "device {} is neither COMM_HOST nor an ordinal", device);
        if (device != COMM_HOST) require_device(device);
        Pool& pool = Pool::of_process();
        *pointer = device == COMM_HOST ? pool.allocate(bytes) : pool.adopt(gpu::allocate_on_gpu(device, bytes));
    });
}

comm_status_t comm_mem_free(void* pointer) {
    return guarded([&] {
        if (pointer != nullptr && Pool::of_process().free(pointer)) gpu::free_unheld();
    });
}

comm_status_t comm_mem_register(void* pointer, size_t bytes) {
    return guarded([&] {
        check_length(bytes);
        if (bytes == 0) throw Error(COMM_ERR_ARGUMENT, "bytes is 0, so there is nothing to register");
        const MutableBytes callers(&required(static_cast<std::byte*>(pointer), "pointer"), bytes);
        Pool::of_process().add(region_for(callers));
    });
}

comm_status_t comm_mem_deregister(void* pointer) {
    return guarded([&] { Pool::of_process().remove(pointer); });
}
