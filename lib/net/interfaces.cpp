#include "lib/net/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <set>
#include <tuple>

#include "lib/base/error.hpp"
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

}  // namespace

std::vector<InterfaceAddress> local_addresses(const NameList& allowed) {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw system_error("list the network interfaces");
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);

    std::vector<InterfaceAddress> found;
    std::set<std::pair<std::string, bool>> seen;
    std::set<std::string> passed_over;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
        const std::optional<Address> address = Address::from(*entry->ifa_addr);
        if (!address || address->needs_scope()) continue;
        if (!allowed.takes(entry->ifa_name)) {
            passed_over.emplace(entry->ifa_name);
        } else if (seen.emplace(entry->ifa_name, address->is_v4()).second) {
            found.push_back({entry->ifa_name, *address, speed_of(entry->ifa_name)});
        }
    }
    if (found.empty() && !allowed.entries.empty()) {
        std::string names;
        for (const std::string& name : passed_over) names += (names.empty() ? "" : ", ") + name;
        throw Error(COMM_ERR_ARGUMENT, "COMM_SOCKET_IFNAME={} matches no interface with an address (there are: {})",
                    allowed.text, names);
    }
    std::ranges::sort(found, {}, [](const InterfaceAddress& one) {
        return std::tuple(one.address.is_loopback(), serves_containers(one.interface), -one.megabits, one.interface,
                          !one.address.is_v4());
    });
    return found;
}

}  // namespace comm
