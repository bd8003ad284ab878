#include "lib/transport/rdma/port.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "lib/base/hash.hpp"

namespace comm::rdma {
namespace {

using Gid = std::array<uint8_t, 16>;

// On RoCE a GID is an IP address, and IPv4 is mapped into IPv6.
bool is_ipv4(const Gid& gid) {
    const auto address = std::bit_cast<in6_addr>(gid);
    return IN6_IS_ADDR_V4MAPPED(&address);
}

bool is_link_local(const Gid& gid) {
    if (is_ipv4(gid)) return gid[12] == 169 && gid[13] == 254;
    return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

// Under IPv4 the subnet is the interface's. InfiniBand and IPv6 name it in 64 bits.
uint8_t subnet_bits(const Gid& gid) {
    if (!is_ipv4(gid)) return 64;
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw system_error("list the network interfaces");
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
    const auto ipv4 = [](const sockaddr* address) { return reinterpret_cast<const sockaddr_in*>(address)->sin_addr; };
    const auto own = load<in_addr>(bytes_of(gid).last(sizeof(in_addr)));
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
        if (ipv4(entry->ifa_addr).s_addr != own.s_addr) continue;
        return static_cast<uint8_t>(96 + std::popcount(ipv4(entry->ifa_netmask).s_addr));
    }
    return 128;
}

ibv_port_attr query_port(const Device& device, uint8_t number) {
    // The exported function fills the fields that its first version had, which are all that we read.
    ibv_port_attr port{};
    if (const int code =
            verbs().query_port(device.context(), number, reinterpret_cast<_compat_ibv_port_attr*>(&port))) {
        throw device.error("read a port's state", "ibv_query_port", code);
    }
    return port;
}

std::vector<ibv_gid_entry> query_gids(const Device& device, uint8_t number) {
    size_t capacity = 0;
    for (int port = 1; port <= device.limits().phys_port_cnt; ++port) {
        capacity += static_cast<size_t>(query_port(device, static_cast<uint8_t>(port)).gid_tbl_len);
    }
    std::vector<ibv_gid_entry> table(capacity);
    const ssize_t count = verbs().query_gid_table(device.context(), table.data(), capacity, 0, sizeof(ibv_gid_entry));
    if (count < 0) throw device.error("read the GIDs", "ibv_query_gid_table", static_cast<int>(-count));
    table.resize(static_cast<size_t>(count));
    std::erase_if(table, [&](const ibv_gid_entry& entry) { return entry.port_num != number; });
    return table;
}

// A key's top bit marks a full member of the partition. Two limited members cannot talk, so a full entry wins.
uint16_t find_pkey(const Port& port, uint16_t entries, uint16_t wanted) {
    constexpr uint16_t full = 0x8000;
    std::optional<uint16_t> limited;
    for (uint16_t index = 0; index < entries; ++index) {
        __be16 key = 0;
        if (verbs().query_pkey(port.device->context(), port.number, index, &key) != 0) continue;
        if (ntohs(key) == (wanted | full)) return index;
        if ((ntohs(key) | full) == (wanted | full)) limited = index;
    }
    if (limited) return *limited;
    throw Error(COMM_ERR_SYSTEM, "{} is not in partition {:#06x} (check COMM_IB_PKEY)", port.name(), wanted);
}

bool is_near(const Device& device) {
    unsigned node = 0;
    return syscall(SYS_getcpu, nullptr, &node, nullptr) == 0 &&
           device.attribute("device/numa_node") == std::to_string(node);
}

Port examine_port(const std::shared_ptr<Device>& device, uint8_t number, const Settings& settings) {
    Port port{};
    port.device = device;
    port.number = number;
    const ibv_port_attr state = query_port(*device, number);
    if (state.state != IBV_PORT_ACTIVE) {
        throw Error(COMM_ERR_SYSTEM, "{} is {} (check its cable, and its interface or subnet manager)", port.name(),
                    verbs().port_state_str(state.state));
    }
    const auto gid = choose_gid(query_gids(*device, number), settings.ib_gid_index);
    if (!gid && settings.ib_gid_index) {
        throw Error(COMM_ERR_SYSTEM, "{} has no GID at index {} (unset COMM_IB_GID_INDEX to have one chosen)",
                    port.name(), *settings.ib_gid_index);
    }
    if (!gid) {
        throw Error(COMM_ERR_SYSTEM,
                    "{} has no routable RoCE v2 GID (give its interface an IP address, or set COMM_IB_GID_INDEX)",
                    port.name());
    }
    const bool roce = state.link_layer == IBV_LINK_LAYER_ETHERNET;
    port.gid_index = static_cast<uint8_t>(gid->gid_index);
    port.pkey_index = settings.ib_pkey ? find_pkey(port, state.pkey_tbl_len, *settings.ib_pkey) : 0;
    port.address = {.gid = std::bit_cast<Gid>(gid->gid),
                    .lid = state.lid,
                    .link_layer = static_cast<uint8_t>(roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND),
                    .mtu = static_cast<uint8_t>(state.active_mtu),
                    .subnet_bits = subnet_bits(std::bit_cast<Gid>(gid->gid)),
                    .needs_header = roce || (state.flags & IBV_QPF_GRH_REQUIRED) != 0,
                    .name = static_cast<uint16_t>(hash(port.name()))};
    port.gigabits = std::strtod(device->attribute(fmt::format("ports/{}/rate", number)).c_str(), nullptr);
    port.near = is_near(*device);
    return port;
}

// Adds the device's usable ports, and a reason for each of the others.
void examine_device(ibv_device& found, const Settings& settings, std::vector<Port>& ports,
                    std::vector<std::string>& reasons) try {
    const auto device = std::make_shared<Device>(found, settings.ib_relaxed_ordering.value_or(true));
    for (int number = 1; number <= device->limits().phys_port_cnt; ++number) {
        if (!settings.ib_hca.takes(device->name(), number)) continue;
        try {
            ports.push_back(examine_port(device, static_cast<uint8_t>(number), settings));
        } catch (const Error& error) {
            reasons.emplace_back(error.what());
        }
    }
} catch (const Error& error) {
    reasons.emplace_back(error.what());
}

void keep_the_best(std::vector<Port>& ports, const Settings& settings) {
    // Rails take equal shares, so a slow management port would hold up the rest.
    if (settings.ib_hca.entries.empty() || settings.ib_hca.inverted) {
        const double fastest = std::ranges::max_element(ports, {}, &Port::gigabits)->gigabits;
        std::erase_if(ports, [&](const Port& port) { return port.gigabits < fastest; });
    }
    std::ranges::sort(ports, {}, [](const Port& port) { return std::pair(!port.near, port.name()); });
    if (ports.size() > most_rails) ports.resize(most_rails);
}

}  // namespace

bool PortAddress::shares_subnet(const PortAddress& other) const {
    const auto bits = std::min<size_t>({subnet_bits, other.subnet_bits, 8 * gid.size()});
    for (size_t bit = 0; bit < bits; ++bit) {
        if (((gid[bit / 8] ^ other.gid[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
}

std::vector<Port> find_ports(const Settings& settings, const Log& log) {
    int count = 0;
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(verbs().get_device_list(&count),
                                                                    verbs().free_device_list);
    std::vector<ibv_device*> devices(list.get(), list.get() + (list ? count : 0));
    // iWARP and EFA have no reliable-connected queue pair that can write with an immediate.
    std::erase_if(devices, [](const ibv_device* device) { return device->transport_type != IBV_TRANSPORT_IB; });
    if (devices.empty()) throw Error(COMM_ERR_UNSUPPORTED, "this host has no InfiniBand or RoCE device");

    // Before Linux 5.12 a fork could take pinned pages from the parent, unless they are kept out of the child.
    if (verbs().is_fork_initialized() == IBV_FORK_DISABLED && verbs().fork_init() != 0) {
        log(LogLevel::warn, "RDMA memory was pinned before init, so fork is not safe (set RDMAV_FORK_SAFE=1)");
    }

    std::vector<Port> ports;
    std::vector<std::string> reasons;
    for (ibv_device* device : devices) examine_device(*device, settings, ports, reasons);
    if (ports.empty() && reasons.empty()) {
        throw Error(COMM_ERR_SYSTEM, "COMM_IB_HCA={} takes no RDMA port of this host (ibv_devices lists them)",
                    settings.ib_hca.text);
    }
    std::string problems;
    for (const std::string& reason : reasons) problems += (problems.empty() ? "" : "; ") + reason;
    if (ports.empty()) throw Error(COMM_ERR_SYSTEM, "{}", problems);
    if (!problems.empty()) log(LogLevel::info, "rdma leaves out some ports: {}", problems);

    keep_the_best(ports, settings);
    for (const Port& port : ports) {
        log(LogLevel::info, "rdma uses {} at {} Gb/s with GID index {}", port.name(), port.gigabits, port.gid_index);
    }
    return ports;
}

std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table, std::optional<int> wanted) {
    std::optional<ibv_gid_entry> ipv6;
    for (const ibv_gid_entry& entry : table) {
        const auto gid = std::bit_cast<Gid>(entry.gid);
        if (wanted) {
            if (static_cast<int>(entry.gid_index) == *wanted) return entry;
        } else if (entry.gid_type == IBV_GID_TYPE_IB) {
            return entry;
        } else if (entry.gid_type == IBV_GID_TYPE_ROCE_V2 && !is_link_local(gid)) {
            // Both ends need the same family, and hosts list the two in any order.
            if (is_ipv4(gid)) return entry;
            if (!ipv6) ipv6 = entry;
        }
    }
    return ipv6;
}

std::vector<Match> match_ports(std::span<const PortAddress> leaders, std::span<const PortAddress> followers) {
    std::vector<Match> matches;
    const auto pair_off = [&](bool routed, bool namesakes) {
        for (size_t leader = 0; leader < leaders.size(); ++leader) {
            for (size_t follower = 0; follower < followers.size(); ++follower) {
                const PortAddress& one = leaders[leader];
                const PortAddress& other = followers[follower];
                if (one.link_layer != other.link_layer || is_ipv4(one.gid) != is_ipv4(other.gid)) continue;
                if ((!routed && !one.shares_subnet(other)) || (namesakes && one.name != other.name)) continue;
                const auto taken = [&](const Match& match) {
                    return match.leader == leader || match.follower == follower;
                };
                if (std::ranges::none_of(matches, taken)) matches.push_back({leader, follower});
            }
        }
    };
    // Separate InfiniBand fabrics often keep the default subnet prefix, and hosts are cabled alike.
    for (const bool routed : {false, true}) {
        pair_off(routed, true);
        pair_off(routed, false);
        if (!matches.empty()) break;
    }
    std::ranges::sort(matches, {}, &Match::leader);
    return matches;
}

}  // namespace comm::rdma
