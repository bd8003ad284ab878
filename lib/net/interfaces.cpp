#include "lib/net/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "lib/base/descriptor.hpp"
#include "lib/base/error.hpp"
#include "lib/base/hash.hpp"
#include "lib/base/system.hpp"

namespace comm {
namespace {

int speed_of(const std::string& interface) {
    const std::string text = first_line("/sys/class/net/" + interface + "/speed");
    int megabits = 0;
    std::from_chars(text.data(), text.data() + text.size(), megabits);
    return std::max(megabits, 0);
}

bool serves_containers(std::string_view interface) {
    constexpr std::array prefixes{"docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr"};
    return std::ranges::any_of(prefixes, [&](const char* prefix) { return interface.starts_with(prefix); });
}

std::optional<Address> end_of(int socket, decltype(&getsockname) which) {
    sockaddr_storage where{};
    socklen_t length = sizeof where;
    if (which(socket, reinterpret_cast<sockaddr*>(&where), &length) != 0) return {};
    return Address::from(reinterpret_cast<sockaddr&>(where));
}

// Both ends of this process's connections, such as that to a framework's store. It made those early, so a bound on
// their descriptors loses nothing, and keeps init's time apart from how many there are.
std::set<Address::Octets> connected_addresses() {
    constexpr int descriptors = 1024;
    std::set<Address::Octets> ends;
    for (int descriptor = 0; descriptor < descriptors; ++descriptor) {
        const std::optional<Address> far = end_of(descriptor, getpeername);
        if (!far) continue;
        ends.insert(far->octets);
        ends.insert(end_of(descriptor, getsockname).value_or(*far).octets);
    }
    return ends;
}

}  // namespace

std::vector<InterfaceAddress> local_addresses(const NameList& allowed) {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw system_error("list the network interfaces");
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);

    std::vector<InterfaceAddress> found;
    std::map<std::string, int> speeds;
    std::set<std::string> passed_over;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
        const std::optional<Address> address = Address::from(*entry->ifa_addr);
        if (!address) continue;
        if (!allowed.takes(entry->ifa_name)) {
            passed_over.emplace(entry->ifa_name);
            continue;
        }
        const auto [speed, is_new] = speeds.try_emplace(entry->ifa_name);
        if (is_new) speed->second = speed_of(entry->ifa_name);
        found.push_back({entry->ifa_name, *address, speed->second});
    }
    if (found.empty() && !allowed.entries.empty()) {
        std::string names;
        for (const std::string& name : passed_over) names += (names.empty() ? "" : ", ") + name;
        throw Error(COMM_ERR_ARGUMENT, "COMM_SOCKET_IFNAME={} matches no interface with an address (there are: {})",
                    allowed.text, names);
    }
    std::ranges::stable_sort(found, {}, [](const InterfaceAddress& one) {
        return std::tuple(one.address.is_loopback(), one.address.needs_scope(), serves_containers(one.interface),
                          -one.megabits, std::string_view(one.interface), !one.address.is_v4());
    });
    return found;
}

std::vector<Address> own_addresses(const NameList& allowed) {
    const std::vector<InterfaceAddress> found = local_addresses(allowed);
    std::vector<Address> addresses(found.size());
    std::ranges::transform(found, addresses.begin(), &InterfaceAddress::address);
    return addresses;
}

AddressList offered_addresses(const NameList& allowed) {
    std::vector<InterfaceAddress> own = local_addresses(allowed);
    std::erase_if(own, [](const InterfaceAddress& one) { return one.address.is_loopback(); });
    if (own.empty()) return {};
    const std::set<Address::Octets> in_use = connected_addresses();
    // Every interface has a link-local address, and a peer must try one on each of its own links.
    const bool has_better = !own.front().address.needs_scope() && !serves_containers(own.front().interface);

    // Where there is not room for all, each interface gets one address in before any gets a second.
    std::multimap<std::tuple<bool, bool, int, bool>, size_t> by_claim;
    std::map<std::pair<std::string_view, bool>, int> seen;
    for (size_t i = 0; i < own.size(); ++i) {
        const Address& address = own[i].address;
        const bool unused = !in_use.contains(address.octets);
        if (unused && has_better && address.needs_scope()) continue;
        const int earlier = seen[{own[i].interface, address.is_v4()}]++;
        by_claim.insert({{unused, serves_containers(own[i].interface), earlier, !address.is_v4()}, i});
    }
    AddressList room;
    std::set<size_t> chosen;
    for (const auto& [claim, i] : by_claim) {
        if (room.add(own[i].address)) chosen.insert(i);
    }
    AddressList offered;
    for (const size_t i : chosen) offered.add(own[i].address);
    return offered;
}

std::vector<Address> addresses_to_dial(std::span<const Address> addresses, std::span<const Address> own, bool local) {
    const auto loopback = std::ranges::find_if(own, &Address::is_loopback);
    const bool by_loopback = local && loopback != own.end();
    std::vector<Address> candidates;
    if (by_loopback) candidates.push_back(*loopback);
    for (const Address& address : in_every_scope(addresses, own)) {
        // An address that this host has too, as every host has Docker's bridge, leads only back here.
        const bool is_own = std::ranges::find(own, address) != own.end();
        if (!address.empty() && (!is_own || (local && !by_loopback))) candidates.push_back(address);
    }
    return candidates;
}

uint64_t network_identity() {
    struct stat network_namespace{};
    stat("/proc/thread-self/ns/net", &network_namespace);
    return mix(machine_identity(), network_namespace.st_ino);
}

std::optional<Address> source_for(const Address& address) {
    sockaddr_storage where{};
    const socklen_t length = address.with_port(1, where);
    const Descriptor probe = Descriptor::from([&] { return socket(where.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
    if (!probe || connect(probe.get(), reinterpret_cast<sockaddr*>(&where), length) != 0) return {};
    return end_of(probe.get(), getsockname);
}

}  // namespace comm
