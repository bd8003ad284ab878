#include "lib/transport/rdma/port_address.hpp"

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <tuple>

namespace comm::rdma {
namespace {

// Less means more likely to be cabled together. Rails often share a subnet's name, as separate InfiniBand fabrics do
// that keep the default prefix, but hosts are cabled alike. Between hosts of one model the bus tells a card's place
// even if another is down; between others, the order does.
auto unlikeness(const PortAddress& one, const PortAddress& other) {
    return std::tuple(!one.shares_subnet(other), one.subnet_bits != other.subnet_bits, one.pci_bus != other.pci_bus,
                      one.order != other.order, one.order, other.order);
}

}  // namespace

bool is_ipv4(const Gid& gid) {
    const auto address = std::bit_cast<in6_addr>(gid);
    return IN6_IS_ADDR_V4MAPPED(&address);
}

Gid PortAddress::subnet() const {
    Gid prefix = gid;
    for (size_t bit = subnet_bits; bit < 8 * prefix.size(); ++bit) {
        prefix[bit / 8] &= static_cast<uint8_t>(~(0x80U >> bit % 8));
    }
    return prefix;
}

bool PortAddress::shares_subnet(const PortAddress& other) const {
    return subnet_bits == other.subnet_bits && subnet() == other.subnet();
}

std::vector<Match> match_ports(std::span<const PortAddress> leaders, std::span<const PortAddress> followers) {
    std::vector<Match> possible;
    for (size_t leader = 0; leader < leaders.size(); ++leader) {
        for (size_t follower = 0; follower < followers.size(); ++follower) {
            const PortAddress& one = leaders[leader];
            const PortAddress& other = followers[follower];
            if (one.link_layer == other.link_layer && is_ipv4(one.gid) == is_ipv4(other.gid)) {
                possible.push_back({leader, follower});
            }
        }
    }
    std::ranges::stable_sort(possible, {},
                             [&](Match match) { return unlikeness(leaders[match.leader], followers[match.follower]); });

    std::vector<Match> matches;
    bool any_in_one_subnet = false;
    for (const Match match : possible) {
        const bool routed = !leaders[match.leader].shares_subnet(followers[match.follower]);
        any_in_one_subnet = any_in_one_subnet || !routed;
        // InfiniBand routers are rare. Where some ports share a subnet, another prefix is another fabric.
        if (routed && any_in_one_subnet && leaders[match.leader].link_layer == IBV_LINK_LAYER_INFINIBAND) continue;
        const auto overlaps = [&](Match made) {
            return made.leader == match.leader || made.follower == match.follower;
        };
        if (std::ranges::none_of(matches, overlaps)) matches.push_back(match);
    }
    std::ranges::sort(matches, {}, &Match::leader);
    return matches;
}

}  // namespace comm::rdma
