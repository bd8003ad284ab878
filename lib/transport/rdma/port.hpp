// Which ports of which devices a rank uses, and which of a peer's each one talks to.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/log.hpp"
#include "lib/base/settings.hpp"
#include "lib/transport/rdma/device.hpp"

namespace comm::rdma {

constexpr size_t most_rails = 8;

// How a port is reached. It travels in the handshake.
struct PortAddress {
    std::array<uint8_t, 16> gid;
    uint16_t lid;
    uint8_t link_layer;    // IBV_LINK_LAYER_INFINIBAND or IBV_LINK_LAYER_ETHERNET
    uint8_t mtu;           // an ibv_mtu
    uint8_t subnet_bits;   // how many of the GID's leading bits name the subnet
    uint8_t needs_header;  // whether packets need a global route header even inside the subnet
    uint16_t name = 0;     // a hash of the port's name

    [[nodiscard]] bool shares_subnet(const PortAddress& other) const;
};

struct Port {
    std::shared_ptr<Device> device;
    uint8_t number;
    uint8_t gid_index;
    uint16_t pkey_index;
    PortAddress address;
    double gigabits;  // a second
    bool near;        // on the NUMA node where this rank runs

    [[nodiscard]] std::string name() const { return fmt::format("{}:{}", device->name(), number); }
};

// The usable ports, nearest first: at least one, or an Error that says what is wrong with each.
std::vector<Port> find_ports(const Settings& settings, const Log& log);

// Of one port's GIDs, the one that `wanted` names, or else the best: on RoCE, of version 2 and not link-local.
std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table, std::optional<int> wanted);

struct Match {
    size_t leader;
    size_t follower;

    bool operator==(const Match&) const = default;
};

// Pairs the ports of a link's two ends, in the leader's order: those that share a subnet, or if none do, those between
// which a router may forward.
std::vector<Match> match_ports(std::span<const PortAddress> leaders, std::span<const PortAddress> followers);

}  // namespace comm::rdma
