// Where a host's cores and PCI devices lie, and so which are near to each other.
#pragma once

#include <bitset>
#include <optional>
#include <vector>

#include "lib/base/pci.hpp"
#include "lib/base/settings.hpp"
#include "lib/topology/domains.hpp"

namespace comm {

// By the kernel's numbers, of which it has at most this many.
using CoreSet = std::bitset<8192>;

struct PciDevice {
    PciAddress address;
    std::vector<PciAddress> bridges;  // from the processor's root port down. A switch is two: its way in and a way out.
    CoreSet node_cores;               // of its NUMA node
    CoreSet socket_cores;
};

// A rank's data comes from its GPU, if it has one, and otherwise from the memory of its cores.
struct RankPlace {
    std::optional<PciAddress> gpu;
    CoreSet cores;
};

// Between a rank and a device. Less is nearer.
struct Remoteness {
    PciDistance distance;
    bool other_socket;  // a socket may have several NUMA nodes

    auto operator<=>(const Remoteness&) const = default;
};

// Each answer is empty if it concerns a device that the layout lacks.
struct HostLayout {
    std::vector<PciDevice> devices;
    std::vector<CoreSet> nodes{};   // NUMA nodes and sockets
    std::vector<CoreSet> caches{};  // of the last level

    // The smallest node and cache that hold all of these cores.
    [[nodiscard]] Place place_of(const CoreSet& cores) const;

    [[nodiscard]] std::optional<PciDistance> distance(PciAddress from, PciAddress to) const;
    // From the rank's GPU, or without one from the nearest of its cores.
    [[nodiscard]] std::optional<Remoteness> remoteness(const RankPlace& rank, PciAddress device) const;
};

// This host's, which hwloc reads on first use. Without hwloc it is empty.
const HostLayout& host_layout();

// Those on which the calling thread may run.
CoreSet allowed_cores();

}  // namespace comm
