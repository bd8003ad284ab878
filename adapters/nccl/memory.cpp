// Buffers, windows, and a communicator's own memory.
#include "adapters/nccl/group.hpp"
#include "adapters/nccl/settings.hpp"

namespace comm::nccl {
namespace {

constexpr int suspend_memory = 1;  // NCCL_SUSPEND_MEM

uint64_t memory_statistic(Communicator& comm, int statistic) {
    enum : uint8_t { releasable, is_suspended, persistent, total };  // ncclCommMemStat_t
    switch (statistic) {
    case releasable: return 0;
    case is_suspended: return comm.suspended() ? 1 : 0;
    case persistent:
    case total: return static_cast<uint64_t>(comm_get_device_bytes(comm.hold().get()));
    default: throw Failure(Result::invalid_argument, "stat is no ncclCommMemStat_t");
    }
}

}  // namespace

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

// A window is a structure on the GPU that kernels read. Where NCCL has none to give, it gives null with success.
NCCL_FUNCTION(Result, ncclCommWindowRegister, const Communicator* comm, const std::byte* buffer, size_t bytes,
              void** window, int /*flags*/) {
    return guarded([&] {
        required(comm, "comm");
        required(window, "win") = nullptr;
        required(buffer, "buff");
        if (bytes == 0) throw Failure(Result::invalid_argument, "size is 0");
    });
}

NCCL_FUNCTION(Result, ncclCommWindowDeregister, const Communicator* /*comm*/, const void* window) {
    return guarded([&] {
        if (window != nullptr) throw Failure(Result::invalid_argument, "win is not from ncclCommWindowRegister");
    });
}

NCCL_FUNCTION(Result, ncclWinGetUserPtr, const Communicator* comm, const void* /*window*/, void** pointer) {
    return guarded([&] {
        required(comm, "comm");
        required(pointer, "outUserPtr") = nullptr;
    });
}

// It releases nothing, and ncclCommMemStats says so. Programs may count on its wait for the calls in flight.
NCCL_FUNCTION(Result, ncclCommSuspend, Communicator* comm, int flags) {
    return guarded([&] {
        required(comm, "comm");
        if ((flags & suspend_memory) == 0) return Result::success;
        comm->set_suspended(true);
        return run_or_defer({{comm, [comm] { comm->flush(); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommResume, Communicator* comm) {
    return guarded([&] { required(comm, "comm").set_suspended(false); });
}

NCCL_FUNCTION(Result, ncclCommMemStats, Communicator* comm, int statistic, uint64_t* value) {
    return guarded([&] { required(value, "value") = memory_statistic(required(comm, "comm"), statistic); });
}

}  // namespace comm::nccl
