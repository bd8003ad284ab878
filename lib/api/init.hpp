#pragma once

#include <comm/comm.h>

#include "lib/job/peer_table.hpp"

namespace comm {

// What every comm_init ends in. It calls `allgather` exactly once, even on a rank that cannot go on, so that the
// others learn why.
comm_t make_communicator(int rank, int size, const Allgather& allgather, const comm_config_t* config);

}  // namespace comm
