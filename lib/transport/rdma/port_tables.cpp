#include "lib/transport/rdma/port_tables.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "lib/base/bytes.hpp"
#include "lib/base/error.hpp"

namespace comm::rdma {
namespace {

// A key's top bit marks a full member of the partition. Two limited members cannot talk to each other.
constexpr uint16_t full_member = 0x8000;

Gid gid_of(const ibv_gid_entry& entry) { return std::bit_cast<Gid>(entry.gid); }

Gid gid_of(const sockaddr& address) {
    if (address.sa_family == AF_INET6) {
        return std::bit_cast<Gid>(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
    }
    Gid mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    copy_bytes(mutable_bytes_of(mapped).last(sizeof(in_addr)),
               bytes_of(reinterpret_cast<const sockaddr_in&>(address).sin_addr));
    return mapped;
}

bool is_link_local(const Gid& gid) {
    if (is_ipv4(gid)) return gid[12] == 169 && gid[13] == 254;
    return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

}  // namespace

std::vector<AddressRange> own_subnets() {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw system_error("list the network interfaces");
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
    std::vector<AddressRange> subnets;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
        const int family = entry->ifa_addr->sa_family;
        if (family != AF_INET && family != AF_INET6) continue;
        // Mapping an IPv4 mask sets 16 of the 96 bits before it.
        int bits = family == AF_INET ? 80 : 0;
        for (const uint8_t part : gid_of(*entry->ifa_netmask)) bits += std::popcount(part);
        subnets.push_back({gid_of(*entry->ifa_addr), static_cast<size_t>(bits)});
    }
    return subnets;
}

std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table, std::span<const AddressRange> own,
                                        const Settings& settings) {
    const auto first = [&](auto suits) {
        const auto found = std::ranges::find_if(table, suits);
        return found == table.end() ? std::nullopt : std::optional(*found);
    };
    const auto at_index =
        first([&](const ibv_gid_entry& entry) { return settings.ib_gid_index == static_cast<int>(entry.gid_index); });
    if (!table.empty() && table.front().gid_type == IBV_GID_TYPE_IB) {
        // The index is most often meant for a cluster's RoCE ports. An unused entry still has the subnet's prefix.
        return at_index && at_index->gid.global.interface_id != 0 ? at_index : table.front();
    }
    if (settings.ib_gid_index) return at_index;

    // Containers that share a card share its table, which lists the addresses of them all.
    const auto usable = [&](const ibv_gid_entry& entry) {
        const Gid gid = gid_of(entry);
        return entry.gid_type == IBV_GID_TYPE_ROCE_V2 && std::ranges::count(own, gid, &AddressRange::base) > 0 &&
               (settings.ib_address_range ? settings.ib_address_range->contains(gid) : !is_link_local(gid));
    };
    // Both ends need the same family, and hosts list the two in any order.
    const auto ipv4 = first([&](const ibv_gid_entry& entry) { return usable(entry) && is_ipv4(gid_of(entry)); });
    return ipv4 ? ipv4 : first(usable);
}

uint8_t subnet_bits_of(const ibv_gid_entry& entry, std::span<const AddressRange> own) {
    const auto subnet = std::ranges::find(own, gid_of(entry), &AddressRange::base);
    if (entry.gid_type != IBV_GID_TYPE_IB && subnet != own.end()) return static_cast<uint8_t>(subnet->prefix_bits);
    return is_ipv4(gid_of(entry)) ? 128 : 64;
}

bool is_pkey(uint16_t entry) { return (entry | full_member) != full_member; }

std::optional<uint16_t> choose_pkey(uint16_t entries, const std::function<uint16_t(uint16_t index)>& key_at,
                                    std::optional<uint16_t> wanted) {
    std::optional<uint16_t> limited;
    for (uint16_t index = 0; index < entries; ++index) {
        const uint16_t key = key_at(index);
        if (!is_pkey(key) || (wanted && (key | full_member) != (*wanted | full_member))) continue;
        if ((key & full_member) != 0) return index;
        if (!limited) limited = index;
    }
    return limited;
}

}  // namespace comm::rdma
