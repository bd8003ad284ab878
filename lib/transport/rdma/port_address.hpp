// How a port is reached, and which of a peer's ports each one talks to.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace comm::rdma {

// On RoCE a GID is an IP address, and IPv4 is mapped into IPv6.
using Gid = std::array<uint8_t, 16>;

bool is_ipv4(const Gid& gid);

// It travels in the handshake.
struct PortAddress {
    Gid gid;
    uint16_t lid;
    uint8_t link_layer;    // IBV_LINK_LAYER_INFINIBAND or IBV_LINK_LAYER_ETHERNET
    uint8_t mtu;           // an ibv_mtu
    uint8_t subnet_bits;   // how many of the GID's leading bits name the subnet
    uint8_t needs_header;  // whether packets need a global route header even inside the subnet
    uint8_t pci_bus = 0;   // of its card
    uint8_t order = 0;     // its place by PCI address among the ports that the host's ranks choose from

    [[nodiscard]] Gid subnet() const;
    [[nodiscard]] bool shares_subnet(const PortAddress& other) const;
};

struct Match {
    size_t leader;
    size_t follower;

    bool operator==(const Match&) const = default;
};

// Pairs the ports of a link's two ends, in the leader's order: those that share a subnet, and then the rest, between
// which a router may forward. It pairs none only if no two have the same link layer and IP version.
std::vector<Match> match_ports(std::span<const PortAddress> leaders, std::span<const PortAddress> followers);

}  // namespace comm::rdma
