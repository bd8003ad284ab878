// What one process can learn of its host. Each function adds one topic.
#pragma once

#include "tools/doctor/findings.hpp"

namespace comm::doctor {

void list_interfaces(Findings& findings);
void list_rdma_ports(Findings& findings);
[[nodiscard]] bool has_rdma_device();

// Memlock, descriptors, single copy and cores.
void list_limits(Findings& findings);

void list_settings(Findings& findings, const std::vector<std::string>& environment);
// The library's own verdict on each transport.
void try_transports(Findings& findings);
// And on each GPU's tiers.
void list_gpus(Findings& findings);

}  // namespace comm::doctor
