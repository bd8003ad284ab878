// Which of a host's usable ports a rank takes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/settings.hpp"
#include "lib/topology/host_layout.hpp"
#include "lib/transport/rdma/port_address.hpp"

namespace comm::rdma {

constexpr size_t most_rails = 8;
constexpr size_t most_ports = 16;  // with the spares

struct UsablePort {
    std::string device;
    uint8_t number;
    std::optional<PciAddress> pci;  // none for a software device
    double gigabits;
    PortAddress address;
};

struct ChosenPort {
    size_t index;   // among the usable ports
    uint8_t order;  // for its PortAddress
    bool spare;
};

// Those that the rank uses, at least one, and then spares, the nearest first. `hca` is COMM_IB_HCA. Ranks that use the
// same cards list them from different starts, so that their small messages do not all take the same one.
std::vector<ChosenPort> choose_ports(std::span<const UsablePort> ports, const NameList& hca, const HostLayout& layout,
                                     const RankPlace& place, int rank);

// Whether COMM_GPUDIRECT_LEVEL, which is `level`, lets a card reach a GPU. An unknown distance is within all but LOC.
bool within_gpudirect_level(std::optional<PciDistance> distance, PciDistance level);

}  // namespace comm::rdma
