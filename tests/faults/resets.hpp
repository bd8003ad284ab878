// Breaks a rank's TCP connections under the library, as a firewall or a router that has lost its state does.
#pragma once

#include <cstddef>

namespace faults {

enum class Carrying { data, anything };

// Each takes one of this process's connections, and says whether there was any.
bool reset_connection(Carrying carrying, size_t choice = 0);
bool shut_down_connection(Carrying carrying, size_t choice = 0);
// As a proxy that dies does, this one also loses bytes that the sender has had acknowledged.
bool reset_connection_with_loss();

}  // namespace faults
