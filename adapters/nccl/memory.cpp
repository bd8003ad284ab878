#include "adapters/nccl/communicator.hpp"
#include "adapters/nccl/settings.hpp"

namespace comm::nccl {

NCCL_FUNCTION(Result, ncclMemAlloc, void** pointer, size_t bytes) {
    return guarded([&] { check(comm_mem_alloc(bytes, current_device(), pointer)); });
}

NCCL_FUNCTION(Result, ncclMemFree, void* pointer) {
    return guarded([&] { check(comm_mem_free(pointer)); });
}

NCCL_FUNCTION(Result, ncclCommRegister, Communicator* comm, void* buffer, size_t bytes, void** handle) {
    return guarded([&] {
        required(handle, "handle") = nullptr;
        *handle = required(comm, "comm").add_registration(buffer, bytes);
    });
}

NCCL_FUNCTION(Result, ncclCommDeregister, Communicator* comm, void* handle) {
    return guarded([&] {
        if (handle != nullptr) required(comm, "comm").remove_registration(handle);
    });
}

// Without NCCL's device API, a window is no more than a registered buffer.
NCCL_FUNCTION(Result, ncclCommWindowRegister, Communicator* comm, void* buffer, size_t bytes, void** window,
              int /*flags*/) {
    return ncclCommRegister(comm, buffer, bytes, window);
}

NCCL_FUNCTION(Result, ncclCommWindowDeregister, Communicator* comm, void* window) {
    return ncclCommDeregister(comm, window);
}

}  // namespace comm::nccl
