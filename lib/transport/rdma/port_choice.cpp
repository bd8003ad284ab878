#include "lib/transport/rdma/port_choice.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace comm::rdma {
namespace {

// What the ports of one fabric have in common, whether it is one subnet, a subnet for each rail or a /31 for each port.
struct FabricKind {
    uint8_t link_layer;
    bool ipv6;
    uint8_t subnet_bits;

    auto operator<=>(const FabricKind&) const = default;
};

// Fabrics are in the same order on every host, InfiniBand first.
struct Fabric {
    FabricKind kind;
    std::optional<Gid> subnet;

    auto operator<=>(const Fabric&) const = default;
};

struct RankedPort {
    const UsablePort* port;
    ChosenPort chosen;
    bool named;  // by its device's whole name
    std::optional<Remoteness> remoteness;
    Fabric fabric;
};

using Ranking = std::vector<RankedPort>;

bool names_whole(const NameList& hca, const UsablePort& port) {
    return !hca.inverted && std::ranges::any_of(hca.entries, [&](const NameList::Entry& entry) {
        return entry.name == port.device && entry.port.value_or(port.number) == port.number;
    });
}

// Software devices have only their names, of which rxe2 comes before rxe10.
auto pci_order(const RankedPort& ranked) {
    const UsablePort& port = *ranked.port;
    return std::tuple(port.pci, port.device.size(), std::string_view(port.device), port.number);
}

// What has half the speed of the best or less is there for management or storage, unless the operator has named it.
template <class Speed>
void drop_the_slow(Ranking& ports, Speed speed_of) {
    const double best = speed_of(std::ranges::max(ports, {}, speed_of));
    std::erase_if(ports, [&](const RankedPort& one) { return !one.named && best > 0 && 2 * speed_of(one) <= best; });
}

// On a host with more ports than rails, a subnet that holds many of them is a fabric of its own. One that holds few may
// be a rail of a larger fabric.
void tell_subnets_apart(Ranking& ports) {
    if (ports.size() <= most_rails) return;
    for (RankedPort& one : ports) {
        const PortAddress& address = one.port->address;
        const auto shares = [&](const RankedPort& other) { return address.shares_subnet(other.port->address); };
        if (std::ranges::count_if(ports, shares) >= int{most_rails / 2}) one.fabric.subnet = address.subnet();
    }
}

void drop_minor_fabrics(Ranking& ports) {
    std::map<Fabric, double> gigabits;
    for (const RankedPort& one : ports) gigabits[one.fabric] += one.port->gigabits;
    drop_the_slow(ports, [&](const RankedPort& one) { return gigabits.at(one.fabric); });
}

// The nearest of each kind stay in use, so that any two ranks have a kind in common if their hosts have.
void spare_the_far(Ranking& ports) {
    for (RankedPort& one : ports) {
        one.chosen.spare = std::ranges::any_of(ports, [&](const RankedPort& other) {
            return other.fabric.kind == one.fabric.kind && other.remoteness && other.remoteness < one.remoteness;
        });
    }
}

// How many of `near`, which is sorted by fabric, become rails. Only the first fabric may be taken in part.
size_t count_rails(std::span<const RankedPort> near) {
    if (near.size() <= most_rails) return near.size();
    const auto cut = std::ranges::find(near, near[most_rails].fabric, &RankedPort::fabric);
    return cut == near.begin() ? most_rails : static_cast<size_t>(cut - near.begin());
}

}  // namespace

std::vector<ChosenPort> choose_ports(std::span<const UsablePort> ports, const NameList& hca, const HostLayout& layout,
                                     const RankPlace& place, int rank) {
    Ranking ranking;
    for (const UsablePort& port : ports) {
        const PortAddress& address = port.address;
        ranking.push_back({.port = &port,
                           .chosen = {.index = ranking.size(), .order = 0, .spare = false},
                           .named = names_whole(hca, port),
                           .remoteness = port.pci ? layout.remoteness(place, *port.pci) : std::nullopt,
                           .fabric = {{address.link_layer, !is_ipv4(address.gid), address.subnet_bits}, {}}});
    }
    drop_the_slow(ranking, [](const RankedPort& one) { return one.port->gigabits; });
    tell_subnets_apart(ranking);
    drop_minor_fabrics(ranking);

    // Up to here all ranks of a host agree, so the order means the same to each.
    std::ranges::sort(ranking, {}, pci_order);
    for (uint8_t order = 0; RankedPort& one : ranking) one.chosen.order = order++;

    spare_the_far(ranking);
    const auto far = std::ranges::stable_partition(ranking, [](const RankedPort& one) { return !one.chosen.spare; });
    const std::span near(ranking.begin(), far.begin());
    std::ranges::stable_sort(near, {}, &RankedPort::fabric);
    std::ranges::stable_sort(far, {}, &RankedPort::remoteness);
    const std::span rails = near.first(count_rails(near));
    std::ranges::sort(rails, {}, pci_order);
    // Software devices all run on the same processor, and gain nothing by it.
    if (rails.front().port->pci) std::ranges::rotate(rails, rails.begin() + rank % std::ssize(rails));

    std::vector<ChosenPort> chosen;
    for (size_t i = 0; i < std::min(ranking.size(), most_ports); ++i) {
        chosen.emplace_back(ranking[i].chosen).spare = i >= rails.size();
    }
    return chosen;
}

bool within_gpudirect_level(std::optional<PciDistance> distance, PciDistance level) {
    return level != PciDistance::loc && distance.value_or(level) <= level;
}

}  // namespace comm::rdma
