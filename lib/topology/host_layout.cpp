#include "lib/topology/host_layout.hpp"

#include <sched.h>

#include <algorithm>
#include <array>

namespace comm {
namespace {

const PciDevice* find_pci_device(const HostLayout& layout, std::optional<PciAddress> address) {
    const auto found = std::ranges::find(layout.devices, address, &PciDevice::address);
    return found == layout.devices.end() ? nullptr : &*found;
}

PciDistance distance_from_cores(const CoreSet& cores, const PciDevice& device) {
    return (cores & device.node_cores).any() ? PciDistance::phb : PciDistance::sys;
}

PciDistance distance_between(const PciDevice& one, const PciDevice& other) {
    if (one.address == other.address) return PciDistance::loc;
    const auto [own, others] = std::ranges::mismatch(one.bridges, other.bridges);
    if (own == one.bridges.begin()) return distance_from_cores(one.node_cores, other);
    // Below the switch where their paths part, each has one of its ways out, and two more for any further switch.
    const bool one_switch = one.bridges.end() - own <= 1 && other.bridges.end() - others <= 1;
    return one_switch ? PciDistance::pix : PciDistance::pxb;
}

int16_t smallest_around(std::span<const CoreSet> domains, const CoreSet& cores) {
    const auto size_if_around = [&](const CoreSet& domain) {
        return (cores & ~domain).none() ? domain.count() : SIZE_MAX;
    };
    const auto found = std::ranges::min_element(domains, {}, size_if_around);
    if (found == domains.end() || size_if_around(*found) == SIZE_MAX) return Place::anywhere;
    return static_cast<int16_t>(found - domains.begin());
}

}  // namespace

Place HostLayout::place_of(const CoreSet& cores) const {
    return {smallest_around(nodes, cores), smallest_around(caches, cores)};
}

std::optional<PciDistance> HostLayout::distance(PciAddress from, PciAddress to) const {
    const PciDevice* const one = find_pci_device(*this, from);
    const PciDevice* const other = find_pci_device(*this, to);
    if (one == nullptr || other == nullptr) return std::nullopt;
    return distance_between(*one, *other);
}

std::optional<Remoteness> HostLayout::remoteness(const RankPlace& rank, PciAddress device) const {
    const PciDevice* const found = find_pci_device(*this, device);
    if (found == nullptr) return std::nullopt;
    const PciDevice* const gpu = find_pci_device(*this, rank.gpu);
    const CoreSet& cores = gpu != nullptr ? gpu->node_cores : rank.cores;
    return Remoteness{.distance = gpu != nullptr ? distance_between(*gpu, *found) : distance_from_cores(cores, *found),
                      .other_socket = (cores & found->socket_cores).none()};
}

CoreSet allowed_cores() {
    CoreSet cores;
    std::array<cpu_set_t, CoreSet().size() / CPU_SETSIZE> sets{};
    if (sched_getaffinity(0, sizeof sets, sets.data()) != 0) return cores.set();
    for (size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET_S(core, sizeof sets, sets.data());
    return cores;
}

}  // namespace comm
