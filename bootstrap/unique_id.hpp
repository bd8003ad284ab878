#pragma once

#include <comm/comm.h>

#include "bootstrap/root_address.hpp"
#include "lib/base/settings.hpp"

namespace comm::bootstrap {

// Starts a bootstrap server in this process, and says where it listens.
comm_unique_id_t make_unique_id(const Settings& settings);

// Throws COMM_ERR_ARGUMENT for bytes that `make_unique_id` did not make.
RootAddress decode_unique_id(const comm_unique_id_t& id);

}  // namespace comm::bootstrap
