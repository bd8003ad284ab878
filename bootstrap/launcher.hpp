#pragma once

#include <span>

#include "bootstrap/client.hpp"
#include "bootstrap/environment.hpp"
#include "lib/base/settings.hpp"

namespace comm::bootstrap {

// What the innermost launcher says of this process; with no launcher, it is the only rank. `ancestry` begins with the
// process itself. Throws COMM_ERR_ARGUMENT, with the cure, if the variables are wrong or do not say where rank 0 is.
LaunchInfo read_launch_info(std::span<const Environment> ancestry, const Settings& settings);

// The first name of a list in Slurm's syntax: "gpu08-ib" of "gpu[08-11,20]-ib,cpu1".
std::string first_node(std::string_view list);

}  // namespace comm::bootstrap
