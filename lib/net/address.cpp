#include "lib/net/address.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>
#include <cstring>
#include <set>

namespace comm {
namespace {

constexpr std::array<uint8_t, 12> v4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr Address v6_loopback{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

Address mapped(in_addr v4) {
    Address address;
    std::ranges::copy(v4_prefix, address.octets.begin());
    std::memcpy(&address.octets[v4_prefix.size()], &v4, sizeof v4);
    return address;
}

}  // namespace

std::optional<Address> Address::from(const sockaddr& from) {
    if (from.sa_family == AF_INET) return mapped(reinterpret_cast<const sockaddr_in&>(from).sin_addr);
    if (from.sa_family != AF_INET6) return {};
    const auto& v6 = reinterpret_cast<const sockaddr_in6&>(from);
    Address address;
    std::memcpy(address.octets.data(), &v6.sin6_addr, address.octets.size());
    if (address.needs_scope()) address.scope = v6.sin6_scope_id;
    return address;
}

Address Address::loopback_v4() { return mapped({htonl(INADDR_LOOPBACK)}); }

bool Address::is_v4() const { return std::equal(v4_prefix.begin(), v4_prefix.end(), octets.begin()); }

bool Address::is_loopback() const { return is_v4() ? octets[v4_prefix.size()] == 127 : *this == v6_loopback; }

std::string Address::text() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (is_v4()) return inet_ntop(AF_INET, &octets[v4_prefix.size()], text.data(), text.size());
    std::string v6 = inet_ntop(AF_INET6, octets.data(), text.data(), text.size());
    if (scope == 0) return v6;
    return v6 + "%" + (if_indextoname(scope, text.data()) != nullptr ? text.data() : std::to_string(scope));
}

socklen_t Address::with_port(uint16_t port, sockaddr_storage& to) const {
    to = {};
    if (is_v4()) {
        auto& v4 = reinterpret_cast<sockaddr_in&>(to);
        v4.sin_family = AF_INET;
        v4.sin_port = htons(port);
        std::memcpy(&v4.sin_addr, &octets[v4_prefix.size()], sizeof v4.sin_addr);
        return sizeof v4;
    }
    auto& v6 = reinterpret_cast<sockaddr_in6&>(to);
    v6.sin6_family = AF_INET6;
    v6.sin6_port = htons(port);
    std::memcpy(&v6.sin6_addr, octets.data(), octets.size());
    v6.sin6_scope_id = scope;
    return sizeof v6;
}

std::vector<Address> in_every_scope(std::span<const Address> addresses, std::span<const Address> own) {
    std::vector<Address> scoped;
    for (const Address& address : addresses) {
        if (!address.needs_scope() || address.scope != 0) {
            scoped.push_back(address);
            continue;
        }
        std::set<uint32_t> seen;
        for (const Address& link : own) {
            if (link.scope != 0 && seen.insert(link.scope).second) scoped.push_back({address.octets, link.scope});
        }
    }
    return scoped;
}

}  // namespace comm
