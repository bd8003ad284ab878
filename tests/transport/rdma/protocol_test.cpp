// What can be checked without a device.
#include <arpa/inet.h>
#include <doctest/doctest.h>

#include <bit>
#include <vector>

#include "lib/transport/rdma/epoch.hpp"
#include "lib/transport/rdma/port.hpp"
#include "lib/transport/rdma/protocol.hpp"

namespace comm::rdma {
namespace {

std::array<uint8_t, 16> gid(const char* text) {
    std::array<uint8_t, 16> bytes{};
    REQUIRE(inet_pton(AF_INET6, text, bytes.data()) == 1);
    return bytes;
}

ibv_gid_entry entry(uint32_t index, ibv_gid_type type, const char* text) {
    return {std::bit_cast<ibv_gid>(gid(text)), index, 1, type, 0};
}

int chosen(const std::vector<ibv_gid_entry>& table, std::optional<int> wanted = {}) {
    const auto found = choose_gid(table, wanted);
    return found ? static_cast<int>(found->gid_index) : -1;
}

PortAddress roce(const char* text, uint8_t bits = 120) { return {gid(text), 0, IBV_LINK_LAYER_ETHERNET, 5, bits, 1}; }
PortAddress infiniband(const char* text) { return {gid(text), 7, IBV_LINK_LAYER_INFINIBAND, 5, 64, 0}; }

using Matches = std::vector<Match>;
Matches match(const std::vector<PortAddress>& leaders, const std::vector<PortAddress>& followers) {
    return match_ports(leaders, followers);
}

TEST_CASE("the GID is of RoCE v2 and routable, and IPv4 if there is one") {
    std::vector table{entry(0, IBV_GID_TYPE_ROCE_V1, "fe80::1"), entry(1, IBV_GID_TYPE_ROCE_V2, "fe80::1"),
                      entry(2, IBV_GID_TYPE_ROCE_V2, "::ffff:169.254.3.4"),
                      entry(3, IBV_GID_TYPE_ROCE_V1, "::ffff:192.0.2.1")};
    CHECK(chosen(table) == -1);
    table.push_back(entry(5, IBV_GID_TYPE_ROCE_V2, "2001:db8::1"));
    CHECK(chosen(table) == 5);
    table.push_back(entry(9, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"));
    CHECK(chosen(table) == 9);
    CHECK(chosen(table, 0) == 0);
    CHECK(chosen(table, 4) == -1);
    CHECK(chosen({entry(0, IBV_GID_TYPE_IB, "fe80::2:c903:1:2")}) == 0);
}

TEST_CASE("within a subnet, ports of one name are paired, though each rank lists its nearest first") {
    const auto named = [](uint16_t name) {
        PortAddress address = infiniband("fe80::1");
        address.name = name;
        return address;
    };
    CHECK(match({named(0), named(1)}, {named(1), named(0)}) == Matches{{0, 1}, {1, 0}});
    CHECK(match({named(0), named(1)}, {named(1), named(2)}) == Matches{{0, 1}, {1, 0}});
    CHECK(match({named(0), named(1)}, {named(1)}) == Matches{{1, 0}});
}

TEST_CASE("ports are paired by subnet, whatever their order") {
    CHECK(match({roce("::ffff:192.0.2.1", 121), roce("::ffff:192.0.2.129", 121)},
                {roce("::ffff:192.0.2.130", 121), roce("::ffff:192.0.2.2", 121)}) == Matches{{0, 1}, {1, 0}});
    CHECK(match({roce("::ffff:198.51.100.1"), roce("::ffff:192.0.2.1")}, {roce("::ffff:192.0.2.2")}) ==
          Matches{{1, 0}});
    CHECK(match({infiniband("fe80::1"), infiniband("fe80::2")}, {infiniband("fe80::3"), infiniband("fe80::4")}) ==
          Matches{{0, 0}, {1, 1}});
}

TEST_CASE("ports of different subnets are paired in order, but never across link layers or IP versions") {
    CHECK(match({roce("::ffff:198.51.100.1")}, {infiniband("fe80::1"), roce("::ffff:192.0.2.2")}) == Matches{{0, 1}});
    CHECK(match({roce("2001:db8::1", 64)}, {infiniband("2001:db8::2"), roce("::ffff:192.0.2.2")}).empty());
}

TEST_CASE("a grant stays within its region and its offer") {
    const auto fits = [](uint64_t offset, uint64_t length) { return Grant{4096, 1000, offset, length, {}}.fits(500); };
    CHECK(fits(500, 500));
    CHECK_FALSE(fits(501, 500));
    CHECK_FALSE(fits(0, 501));
    CHECK_FALSE(fits(~uint64_t{0}, 2));
}

TEST_CASE("epochs wrap, and a peer may be one ahead") {
    Epochs peer;
    Epochs ours;
    uint64_t slot = 0;
    const auto signal = [&](uint64_t call) {
        slot = peer.next_slot({call, 0});
        ours.announce(Epochs::detail({call, 0}));
    };
    for (uint64_t call = 0; call < 900; call += 3) {
        REQUIRE(ours.take(slot, {call, 0}) == Arrival::none);
        signal(call);
        REQUIRE(ours.take(slot, {call, 0}) == Arrival::matching);
        signal(call + 1);
        signal(call + 2);
        REQUIRE(ours.take(slot, {call + 1, 0}) == Arrival::matching);
        REQUIRE(ours.take(slot, {call + 2, 0}) == Arrival::matching);
    }
}

TEST_CASE("a half-written epoch slot is no mismatch, and another stamp is") {
    Epochs peer;
    Epochs ours;
    const uint64_t first = peer.next_slot({1, 0});
    const uint64_t second = peer.next_slot({2, 0});
    ours.announce(Epochs::detail({1, 0}));
    CHECK(ours.take((second & ~uint64_t{0xff}) | (first & 0xff), {1, 0}) == Arrival::none);
    CHECK(ours.take(first, {3, 0}) == Arrival::different);
}

}  // namespace
}  // namespace comm::rdma
