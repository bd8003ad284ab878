// What libcomm has nothing behind. Programs are linked against these all the same, and must be able to load.
// None reads its arguments, so none declares them.
#include "adapters/nccl/errors.hpp"

#define UNSUPPORTED(name, advice) \
    NCCL_FUNCTION(Result, name) { return unsupported(#name, advice); }

namespace comm::nccl {
namespace {

constexpr const char* device_api = "kernels cannot communicate by themselves";
constexpr const char* one_sided = "use ncclSend and ncclRecv";

}  // namespace

UNSUPPORTED(ncclPutSignal, one_sided)
UNSUPPORTED(ncclSignal, one_sided)
UNSUPPORTED(ncclWaitSignal, one_sided)

// Of nccl_device.h.
UNSUPPORTED(ncclDevCommCreate, device_api)
UNSUPPORTED(ncclDevCommDestroy, device_api)
UNSUPPORTED(ncclCftBarrierCreateRequirement, device_api)
UNSUPPORTED(ncclGinBarrierCreateRequirement, device_api)
UNSUPPORTED(ncclGinInboxA2ACreateRequirement, device_api)
UNSUPPORTED(ncclGinOutboxCreateRequirement, device_api)
UNSUPPORTED(ncclLsaBarrierCreateRequirement, device_api)
UNSUPPORTED(ncclLLA2ACreateRequirement, device_api)
UNSUPPORTED(ncclGetPeerDevicePointer, device_api)
UNSUPPORTED(ncclGetLsaDevicePointer, device_api)
UNSUPPORTED(ncclGetMultimemDevicePointer, device_api)
UNSUPPORTED(ncclGetLsaMultimemDevicePointer, device_api)
UNSUPPORTED(ncclGetCftDeviceLeInfo, device_api)
UNSUPPORTED(ncclGetPeerDeviceLeInfo, device_api)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo, device_api)

}  // namespace comm::nccl
