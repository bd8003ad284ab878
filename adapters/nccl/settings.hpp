// NCCL's variables. Each counts only where libcomm's own is not set.
#pragma once

#include <comm/comm.h>

namespace comm::nccl {

comm_config_t read_config(int device);

// Whether NCCL_DEBUG asks for every error on standard error.
bool logs_errors();

// The GPU that NCCL would use on this thread, or COMM_HOST if there is none.
int current_device();

}  // namespace comm::nccl
