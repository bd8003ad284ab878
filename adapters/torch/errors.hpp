// Every failure reaches Python as torch.distributed.DistBackendError.
#pragma once

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>
#include <comm/comm.h>

namespace comm_torch {

template <class... Parts>
c10::DistBackendError error(const Parts&... parts) {
    return c10::DistBackendError({"libcomm", "", 0}, c10::str(parts...));
}

template <class... Parts>
void require(bool condition, const Parts&... otherwise) {
    if (!condition) throw error(otherwise...);
}

inline void check(comm_status_t status) {
    if (status != COMM_OK) throw error(comm_last_error());
}

}  // namespace comm_torch
