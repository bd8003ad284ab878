#include "lib/transport/rdma/port.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "lib/transport/rdma/port_tables.hpp"

namespace comm::rdma {
namespace {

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

ibv_port_attr require_active(const Port& port) {
    const ibv_port_attr state = query_port(*port.device, port.number);
    if (state.state != IBV_PORT_ACTIVE) {
        throw Error(COMM_ERR_SYSTEM, "{} is {} (check its cable, and its interface or subnet manager)", port.name(),
                    verbs().port_state_str(state.state));
    }
    return state;
}

Error lacks_gid(const Port& port, const Settings& settings) {
    if (settings.ib_gid_index) {
        return {COMM_ERR_SYSTEM, "{} has no GID at index {} (unset COMM_IB_GID_INDEX to have one chosen)", port.name(),
                *settings.ib_gid_index};
    }
    if (settings.ib_address_range) {
        return {COMM_ERR_SYSTEM, "{} has no RoCE v2 GID of this network namespace in COMM_IB_ADDRESS_RANGE",
                port.name()};
    }
    return {COMM_ERR_SYSTEM,
            "{} has no routable RoCE v2 GID (give its interface an IP address in this network namespace, or set "
            "COMM_IB_GID_INDEX)",
            port.name()};
}

// A port keeps its GID while the table does, which saves listing every interface of the host.
void update_gid(Port& port, const Settings& settings) {
    const std::vector<ibv_gid_entry> table = query_gids(*port.device, port.number);
    const auto is_current = [&](const ibv_gid_entry& entry) {
        // An address that has been removed and added again may have left its index to its RoCE v1 twin.
        return entry.gid_index == port.gid_index && std::bit_cast<Gid>(entry.gid) == port.address.gid &&
               (entry.gid_type != IBV_GID_TYPE_ROCE_V1 || settings.ib_gid_index);
    };
    if (std::ranges::any_of(table, is_current)) return;

    const std::vector<AddressRange> own = own_subnets();
    const std::optional<ibv_gid_entry> entry = choose_gid(table, own, settings);
    if (!entry) throw lacks_gid(port, settings);
    port.gid_index = static_cast<uint8_t>(entry->gid_index);
    port.address.gid = std::bit_cast<Gid>(entry->gid);
    port.address.subnet_bits = subnet_bits_of(*entry, own);
}

void update_address(Port& port, const ibv_port_attr& state, const Settings& settings) {
    const bool roce = state.link_layer == IBV_LINK_LAYER_ETHERNET;
    port.address.lid = state.lid;
    port.address.link_layer = roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    port.address.mtu = static_cast<uint8_t>(state.active_mtu);
    port.address.needs_header = roce || (state.flags & IBV_QPF_GRH_REQUIRED) != 0;
    update_gid(port, settings);
}

uint16_t find_pkey(const Port& port, uint16_t entries, const Settings& settings) {
    const auto key_at = [&](uint16_t index) -> uint16_t {
        __be16 key = 0;
        return verbs().query_pkey(port.device->context(), port.number, index, &key) == 0 ? ntohs(key) : 0;
    };
    if (const std::optional<int> given = settings.ib_pkey_index) {
        if (*given < entries && is_pkey(key_at(static_cast<uint16_t>(*given)))) return static_cast<uint16_t>(*given);
        throw Error(COMM_ERR_SYSTEM, "{} has no partition key at index {} (check COMM_IB_PKEY or NCCL_IB_PKEY)",
                    port.name(), *given);
    }
    const std::optional<uint16_t> index = choose_pkey(entries, key_at, settings.ib_pkey);
    if (!index && settings.ib_pkey) {
        throw Error(COMM_ERR_SYSTEM, "{} is not in partition {:#06x} (check COMM_IB_PKEY)", port.name(),
                    *settings.ib_pkey);
    }
    return index.value_or(0);
}

Port examine_port(const std::shared_ptr<Device>& device, uint8_t number, const Settings& settings) {
    Port port{};
    port.device = device;
    port.number = number;
    const ibv_port_attr state = require_active(port);
    update_address(port, state, settings);
    port.address.pci_bus = device->pci_address().value_or(PciAddress{}).bus;
    port.pkey_index = find_pkey(port, state.pkey_tbl_len, settings);
    port.gigabits = std::strtod(device->attribute(fmt::format("ports/{}/rate", number)).c_str(), nullptr);
    return port;
}

// The usable ports of a host, and why the others are not.
struct PortSurvey {
    std::vector<Port> ports;
    std::string problems;

    void note(const Error& error) { problems += fmt::format("{}{}", problems.empty() ? "" : "; ", error.what()); }
};

void examine_device(ibv_device& found, const Settings& settings, PortSurvey& survey) try {
    if (!settings.ib_hca.takes(found.name)) return;
    // EFA has no reliable-connected queue pairs, and iWARP's connect only through the RDMA connection manager.
    if (found.transport_type != IBV_TRANSPORT_IB) {
        throw Error(COMM_ERR_SYSTEM,
                    "{} is {}, and libcomm speaks only InfiniBand and RoCE (put a plug-in for it, or tcp, in rdma's "
                    "place in COMM_TRANSPORTS)",
                    found.name, found.transport_type == IBV_TRANSPORT_IWARP ? "an iWARP device" : "a device like EFA");
    }
    const auto device = std::make_shared<Device>(found, settings.ib_relaxed_ordering.value_or(true));
    for (int number = 1; number <= device->limits().phys_port_cnt; ++number) {
        if (!settings.ib_hca.takes(device->name(), number)) continue;
        try {
            survey.ports.push_back(examine_port(device, static_cast<uint8_t>(number), settings));
        } catch (const Error& error) {
            survey.note(error);
        }
    }
} catch (const Error& error) {
    survey.note(error);
}

// Only a host with no device at all is COMM_ERR_UNSUPPORTED, which draws no warning.
std::vector<Port> usable_ports(const Settings& settings, const Log& log) {
    int count = 0;
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(verbs().get_device_list(&count),
                                                                    verbs().free_device_list);
    if (!list || count == 0) throw Error(COMM_ERR_UNSUPPORTED, "this host has no InfiniBand or RoCE device");

    // Before Linux 5.12 a fork could take pinned pages from the parent, unless they are kept out of the child.
    if (verbs().is_fork_initialized() == IBV_FORK_DISABLED && verbs().fork_init() != 0) {
        log(LogLevel::warn, "RDMA memory was pinned before init, so fork is not safe (set RDMAV_FORK_SAFE=1)");
    }

    PortSurvey survey;
    for (ibv_device* device : std::span(list.get(), static_cast<size_t>(count))) {
        examine_device(*device, settings, survey);
    }
    if (survey.ports.empty() && survey.problems.empty()) {
        throw Error(COMM_ERR_SYSTEM, "COMM_IB_HCA={} takes no RDMA port of this host (ibv_devices lists them)",
                    settings.ib_hca.text);
    }
    if (survey.ports.empty()) throw Error(COMM_ERR_SYSTEM, "{}", survey.problems);
    if (!survey.problems.empty()) log(LogLevel::info, "rdma leaves out some ports: {}", survey.problems);
    return std::move(survey.ports);
}

std::vector<ChosenPort> choose_on_this_host(std::span<const Port> ports, const TransportContext& context) {
    std::vector<UsablePort> usable;
    for (const Port& port : ports) {
        usable.push_back({port.device->name(), port.number, port.device->pci_address(), port.gigabits, port.address});
    }
    // Reading the layout takes a while on a large host, so it is left until there is a choice between cards.
    const bool several = std::ranges::count_if(usable, [](const UsablePort& port) { return port.pci.has_value(); }) > 1;
    const HostLayout flat;
    const HostLayout& layout = several ? host_layout() : flat;
    if (several && layout.devices.empty()) {
        context.log(LogLevel::info, "rdma takes all cards as equally near, since hwloc is missing or shows none");
    }
    return choose_ports(usable, context.settings.ib_hca, layout, {context.gpu, allowed_cores()}, context.rank);
}

}  // namespace

std::vector<Port> find_ports(const TransportContext& context) {
    std::vector<Port> usable = usable_ports(context.settings, context.log);
    std::vector<Port> ports;
    for (const ChosenPort& chosen : choose_on_this_host(usable, context)) {
        Port& port = ports.emplace_back(std::move(usable[chosen.index]));
        port.address.order = chosen.order;
        port.spare = chosen.spare;
        context.log(LogLevel::info, "rdma {} {} at {} Gb/s with GID index {}", port.spare ? "has a spare," : "uses",
                    port.name(), port.gigabits, port.gid_index);
    }
    for (const Port& port : usable) {
        if (!port.device) continue;
        context.log(LogLevel::info, "rdma leaves out {} at {} Gb/s, since other ports or fabrics have more to offer",
                    port.name(), port.gigabits);
    }
    return ports;
}

Port refresh(const Port& port, const Settings& settings) {
    Port now = port;
    update_address(now, require_active(now), settings);
    return now;
}

bool may_reach(const Port& port, const GpuMemory& memory, const Settings& settings) {
    const std::optional<PciAddress>& card = port.device->pci_address();
    const auto distance = card && memory.gpu ? host_layout().distance(*card, *memory.gpu) : std::nullopt;
    return within_gpudirect_level(distance, settings.gpudirect_level);
}

}  // namespace comm::rdma
