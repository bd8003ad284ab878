// Breaks a rank's TCP connections under the library, as a firewall or a router that has lost its state does.
#pragma once

#include <cstddef>

namespace faults {

enum class Carrying { data, anything };

// Each takes one of this process's connections, and says whether there was any.
bool reset_connection(Carrying carrying, size_t choice);
bool shut_down_connection(Carrying carrying, size_t choice);

// These take all that carry data. As a proxy that dies does, the second also loses bytes that were acknowledged.
bool reset_data_connections();
bool reset_data_connections_with_loss();

}  // namespace faults
