// What libcomm has nothing behind. Programs are linked against these all the same, and must be able to load.
// None reads its arguments, so none declares them.
#include "adapters/nccl/errors.hpp"

#define UNSUPPORTED(name, advice) \
    NCCL_FUNCTION(Result, name) { return unsupported(#name, advice); }

namespace comm::nccl {
namespace {

constexpr const char* device_api = "kernels cannot communicate by themselves";
constexpr const char* resizing = "abort the communicator and make a new one";
constexpr const char* one_sided = "use ncclSend and ncclRecv";
constexpr const char* per_call = "use the function that takes no ncclCollConfig_t";
constexpr const char* suspension = "a communicator keeps its memory until it is destroyed";

}  // namespace

UNSUPPORTED(ncclCommShrink, resizing)
UNSUPPORTED(ncclCommRevoke, resizing)

// Of nccl_device.h.
UNSUPPORTED(ncclDevCommCreate, device_api)
UNSUPPORTED(ncclDevCommDestroy, device_api)
UNSUPPORTED(ncclGinBarrierCreateRequirement, device_api)
UNSUPPORTED(ncclLsaBarrierCreateRequirement, device_api)
UNSUPPORTED(ncclLLA2ACreateRequirement, device_api)

// Of later versions, for frameworks that were built with one.
UNSUPPORTED(ncclCommGetUniqueId, resizing)
UNSUPPORTED(ncclCommGrow, resizing)
UNSUPPORTED(ncclCommSuspend, suspension)
UNSUPPORTED(ncclCommResume, suspension)
UNSUPPORTED(ncclCommMemStats, suspension)
UNSUPPORTED(ncclPutSignal, one_sided)
UNSUPPORTED(ncclSignal, one_sided)
UNSUPPORTED(ncclWaitSignal, one_sided)
UNSUPPORTED(ncclWinGetUserPtr, one_sided)
UNSUPPORTED(ncclCommQueryProperties, "use ncclCommCount, ncclCommUserRank and ncclCommCuDevice")
UNSUPPORTED(ncclGetPeerDevicePointer, device_api)
UNSUPPORTED(ncclGetLsaDevicePointer, device_api)
UNSUPPORTED(ncclGetMultimemDevicePointer, device_api)
UNSUPPORTED(ncclGetLsaMultimemDevicePointer, device_api)
UNSUPPORTED(ncclGetPeerDeviceLeInfo, device_api)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo, device_api)
UNSUPPORTED(ncclSetEncryption, "data is never encrypted")
UNSUPPORTED(ncclAllReduceConfig, per_call)
UNSUPPORTED(ncclReduceConfig, per_call)
UNSUPPORTED(ncclReduceScatterConfig, per_call)
UNSUPPORTED(ncclBroadcastConfig, per_call)
UNSUPPORTED(ncclGatherConfig, per_call)
UNSUPPORTED(ncclScatterConfig, per_call)
UNSUPPORTED(ncclAllGatherConfig, per_call)
UNSUPPORTED(ncclAlltoAllConfig, per_call)

}  // namespace comm::nccl
