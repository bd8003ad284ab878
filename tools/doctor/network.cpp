#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <array>
#include <map>
#include <memory>
#include <system_error>

#include "tools/doctor/files.hpp"
#include "tools/doctor/host.hpp"

namespace comm::doctor {
namespace {

using Path = std::filesystem::path;

constexpr const char* rdma_devices = "/sys/class/infiniband";

struct Interface {
    unsigned flags = 0;
    std::string addresses;
    bool routable = false;
};

void add_address(Interface& interface, const sockaddr& address) {
    const socklen_t length = address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(&address, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) return;
    interface.addresses += fmt::format(" {}", text.data());
    interface.routable |= (interface.flags & IFF_LOOPBACK) == 0 && !std::string_view(text.data()).starts_with("fe80:");
}

std::map<std::string, Interface> find_interfaces() {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw std::system_error(errno, std::generic_category(), "cannot list the interfaces");
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
    std::map<std::string, Interface> interfaces;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        Interface& interface = interfaces[entry->ifa_name];
        interface.flags = entry->ifa_flags;
        const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
        if (family == AF_INET || family == AF_INET6) add_address(interface, *entry->ifa_addr);
    }
    return interfaces;
}

// The kernel writes such values as "4: ACTIVE".
std::string without_number(const std::string& value) { return value.substr(value.find(' ') + 1); }

void list_gids(Findings& findings, const Path& port) {
    for (const std::string& index : names_in(port / "gids")) {
        in6_addr gid{};
        if (inet_pton(AF_INET6, first_line(port / "gids" / index).c_str(), &gid) != 1) continue;
        if (gid.s6_addr32[2] == 0 && gid.s6_addr32[3] == 0) continue;  // an empty slot, perhaps with a subnet's prefix
        std::array<char, INET6_ADDRSTRLEN> text{};
        inet_ntop(AF_INET6, &gid, text.data(), text.size());
        findings.fact("  GID {:<3} {:<28} {:<10} {}", index, text.data(), first_line(port / "gid_attrs/types" / index),
                      first_line(port / "gid_attrs/ndevs" / index));
    }
}

// A port with no cable is usual. One whose cable is in and that is still not active is a fault.
void list_port(Findings& findings, const std::string& name, const Path& port) {
    const std::string state = without_number(first_line(port / "state"));
    findings.fact("{}  {}, {}, {}", name, state, first_line(port / "link_layer"), first_line(port / "rate"));
    list_gids(findings, port);
    if (state == "INIT" || state == "ARMED") {
        findings.problem(name + " has a link, but no subnet manager has brought it up",
                         "start one on the fabric, such as opensm");
    }
}

}  // namespace

void list_interfaces(Findings& findings) {
    findings.topic("Interfaces");
    bool loopback = false;
    bool routable = false;
    for (const auto& [name, interface] : find_interfaces()) {
        const Path folder = "/sys/class/net/" + name;
        const bool up = (interface.flags & IFF_UP) != 0;
        const bool running = (interface.flags & IFF_RUNNING) != 0;
        const std::string speed = first_line(folder / "speed");
        const char* const state = running ? "up" : "no carrier";
        findings.fact("{:<12} {:<10} {:<12} MTU {:<6}{}", name, up ? state : "down",
                      speed.empty() || speed.starts_with('-') ? "" : speed + " Mb/s", first_line(folder / "mtu"),
                      interface.addresses);
        loopback |= up && (interface.flags & IFF_LOOPBACK) != 0;
        routable |= running && interface.routable;
    }
    if (!routable) findings.fact("No interface leads to another host.");
    if (!loopback) findings.problem("loopback is down, so this host's ranks cannot meet", "ip link set lo up");
}

bool has_rdma_device() { return !names_in(rdma_devices).empty(); }

void list_rdma_ports(Findings& findings) {
    findings.topic("RDMA ports");
    if (!has_rdma_device()) return findings.fact("none");
    for (const std::string& device : names_in(rdma_devices)) {
        const Path ports = Path(rdma_devices) / device / "ports";
        for (const std::string& port : names_in(ports)) {
            list_port(findings, fmt::format("{}:{}", device, port), ports / port);
        }
    }
    const auto opens = [](const std::string& name) {
        return name.starts_with("uverbs") && access(("/dev/infiniband/" + name).c_str(), R_OK | W_OK) == 0;
    };
    if (std::ranges::none_of(names_in("/dev/infiniband"), opens)) {
        findings.problem("this process cannot open any /dev/infiniband/uverbs*",
                         "modprobe ib_uverbs; give a container --device /dev/infiniband");
    }
}

}  // namespace comm::doctor
