#pragma once

#include <comm/comm.h>

#include "bootstrap/venue.hpp"
#include "lib/base/settings.hpp"

namespace comm::meeting {

// Begins to host a meeting in this process, and says where.
comm_unique_id_t make_unique_id(const Settings& settings);

// Throws COMM_ERR_ARGUMENT for bytes that `make_unique_id` did not make.
Venue decode_unique_id(const comm_unique_id_t& id);

}  // namespace comm::meeting
