// The choice of ports, GIDs and partitions, and the pairing of ports, on made-up hosts.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <set>

#include "lib/base/parse.hpp"
#include "lib/transport/rdma/port_choice.hpp"
#include "lib/transport/rdma/port_tables.hpp"
#include "tests/topology/eight_gpus.hpp"

namespace comm::rdma {
namespace {

using namespace comm::test;

static_assert(std::has_unique_object_representations_v<PortAddress>, "it travels as its bytes");

Gid gid(const std::string& text) { return parse_address_range(text).base; }

PortAddress roce(const std::string& cidr) {
    const AddressRange range = parse_address_range(cidr);
    return {range.base, 0, IBV_LINK_LAYER_ETHERNET, IBV_MTU_4096, static_cast<uint8_t>(range.prefix_bits), 1};
}

PortAddress infiniband(const std::string& text = "fe80::1") {
    return {gid(text), 7, IBV_LINK_LAYER_INFINIBAND, IBV_MTU_4096, 64, 0};
}

// A host, whose ports are mlx5_0, mlx5_1 and so on. At first they are the eight cards beside the GPUs.
struct Host {
    HostLayout layout = eight_gpus();
    std::vector<UsablePort> ports;
    NameList hca;

    explicit Host(const std::function<PortAddress(int card)>& address_of = [](int) { return infiniband(); }) {
        for (int card = 0; card < 8; ++card) add(card_at(card), 400, address_of(card));
    }

    void add(std::optional<PciAddress> pci, double gigabits, PortAddress address) {
        address.pci_bus = pci ? pci->bus : 0;
        ports.push_back({fmt::format("mlx5_{}", ports.size()), 1, pci, gigabits, address});
    }

    // A card on a root port of its own, before all others in PCI order.
    void add_on_first_node(double gigabits, PortAddress address) {
        const PciAddress pci = on_bus(static_cast<int>(ports.size()));
        layout.devices.push_back(on_node(pci, 0, {}));
        add(pci, gigabits, address);
    }

    [[nodiscard]] std::vector<ChosenPort> chosen(const RankPlace& place, int rank = 0) const {
        return choose_ports(ports, hca, layout, place, rank);
    }

    // The ports' numbers, with the spares after a bar.
    [[nodiscard]] std::string choice(const RankPlace& place, int rank = 0) const {
        std::string text;
        for (const ChosenPort& port : chosen(place, rank)) {
            if (port.spare && text.find('|') == std::string::npos) text += " |";
            text += fmt::format("{}{}", text.empty() ? "" : " ", port.index);
        }
        return text;
    }

    // What a rank tells its peers.
    [[nodiscard]] std::vector<PortAddress> addresses(const RankPlace& place, int rank = 0) const {
        std::vector<PortAddress> used;
        for (const ChosenPort& port : chosen(place, rank)) {
            if (!port.spare) used.emplace_back(ports[port.index].address).order = port.order;
        }
        return used;
    }
};

const RankPlace unbound{{}, core_range(0, 16)};
RankPlace with_gpu(int number) { return {gpu_at(number), core_range(0, 16)}; }
RankPlace on_cores(int first, int count) { return {{}, core_range(first, count)}; }

// Each port is on a /31 with its switch.
Host routed_host(int number) {
    return Host([=](int card) { return roce(fmt::format("10.{}.{}.1/31", card, number)); });
}

TEST_CASE("a rank takes the card beside its GPU, and keeps the others as spares, the nearest first") {
    const Host host;
    CHECK(host.choice(with_gpu(0)) == "0 | 1 2 3 4 5 6 7");
    CHECK(host.choice(with_gpu(6)) == "6 | 7 4 5 0 1 2 3");
    CHECK(host.choice({gpu_at(6), core_range(0, 1)}) == "6 | 7 4 5 0 1 2 3");
}

TEST_CASE("a rank whose own card is down takes the next nearest") {
    Host host;
    host.ports.pop_back();
    CHECK(host.choice(with_gpu(7)) == "6 | 4 5 0 1 2 3");
    host.ports.pop_back();
    CHECK(host.choice(with_gpu(7)) == "4 5 | 0 1 2 3");
}

TEST_CASE("a rank without a GPU takes the cards of the NUMA nodes that it may run on") {
    const Host host;
    CHECK(host.choice(on_cores(13, 1)) == "6 7 | 4 5 0 1 2 3");
    CHECK(host.choice(on_cores(0, 8)) == "0 1 2 3 | 4 5 6 7");
    CHECK(host.choice(unbound) == "0 1 2 3 4 5 6 7");
}

TEST_CASE("ranks that share cards each list another first") {
    const Host host;
    std::set<size_t> firsts;
    for (int rank = 12; rank < 16; ++rank) firsts.insert(host.chosen(on_cores(8, 8), rank).front().index);
    CHECK(firsts == std::set<size_t>{4, 5, 6, 7});
}

TEST_CASE("ports whose place is unknown are all used") {
    Host host;
    SUBCASE("without hwloc") {
        host.layout = {};
        CHECK(host.choice(with_gpu(3)) == "0 1 2 3 4 5 6 7");
    }
    SUBCASE("beside ports whose place is known") {
        host.ports[5].pci = on_bus(0xff);
        CHECK(host.choice(with_gpu(3)) == "3 5 | 2 0 1 4 6 7");
    }
    SUBCASE("software devices that are named, whatever their rates and subnets") {
        host.ports = {{"rxe10", 1, {}, 40, roce("198.51.100.2/24")}, {"rxe2", 1, {}, 2.5, roce("192.0.2.1/25")}};
        host.hca = parse_name_list("rxe2,rxe10", true);
        CHECK(host.choice(with_gpu(3), 1) == "1 0");
    }
    SUBCASE("ports that tell no rate") {
        for (UsablePort& port : host.ports) port.gigabits = 0;
        CHECK(host.choice(unbound) == "0 1 2 3 4 5 6 7");
    }
}

TEST_CASE("a much slower port is left out unless its whole name is given") {
    Host host;
    host.ports.resize(2);
    host.add_on_first_node(25, infiniband());
    host.add_on_first_node(300, infiniband());
    for (const char* const names : {"mlx5", "^mlx4", "^mlx5_2:2", "mlx5,mlx5_2:2"}) {
        host.hca = parse_name_list(names, true);
        CHECK(host.choice(unbound) == "3 0 1");
    }
    for (const char* const names : {"mlx5,mlx5_2", "=mlx5_0,mlx5_1,mlx5_2:1,mlx5_3"}) {
        host.hca = parse_name_list(names, true);
        CHECK(host.choice(unbound) == "2 3 0 1");
    }
}

TEST_CASE("a management card is left out, though it is as fast as the others and as near") {
    Host host = routed_host(1);
    host.add_on_first_node(400, roce("192.0.2.1/24"));
    CHECK(host.choice(unbound) == "0 1 2 3 4 5 6 7");
    host.ports.erase(host.ports.begin(), host.ports.begin() + 6);
    CHECK(host.choice(on_cores(0, 1)) == "0 1");
}

TEST_CASE("with more ports than rails, a smaller fabric is left out") {
    Host host;
    PortAddress storage = infiniband("fec0:0:0:2::1");
    SUBCASE("of another subnet") {}
    SUBCASE("of another link layer") { storage = roce("192.0.2.1/24"); }
    host.add_on_first_node(400, storage);
    host.add_on_first_node(400, storage);
    CHECK(host.choice(unbound) == "0 1 2 3 4 5 6 7");
    CHECK(host.choice(on_cores(0, 1)) == "0 1 | 2 3 4 5 6 7");
}

TEST_CASE("of two equal fabrics a rank takes both near ports, or else one whole fabric, the same on every host") {
    Host host;
    for (int card = 0; card < 8; ++card) {
        host.add(card_at(card), 400, infiniband("fec0:0:0:2::1"));
        host.ports.back().device = host.ports[static_cast<size_t>(card)].device;
        host.ports.back().number = 2;
    }
    CHECK(host.choice(with_gpu(2)).starts_with("2 10 | 3 11 "));
    CHECK(host.choice(unbound) == "0 1 2 3 4 5 6 7 | 8 9 10 11 12 13 14 15");
    host.ports.erase(host.ports.begin());
    CHECK(host.choice(unbound) == "0 1 2 3 4 5 6 | 7 8 9 10 11 12 13 14");
}

TEST_CASE("a subnet for each rail is one fabric, and a rank has at most 8 ports and 8 spares") {
    const auto rail = [](int number) { return roce(fmt::format("10.{}.0.1/16", number)); };
    Host host(rail);
    for (int number = 8; number < 20; ++number) host.add(on_bus(0xe0 + number), 400, rail(number));
    host.layout = {};
    CHECK(host.choice(unbound) == "0 1 2 3 4 5 6 7 | 8 9 10 11 12 13 14 15");
}

TEST_CASE("ranks on different sockets keep a link layer in common") {
    Host host([](int card) { return card < 4 ? roce("192.0.2.1/24") : infiniband(); });
    CHECK_FALSE(match_ports(host.addresses(with_gpu(0)), host.addresses(with_gpu(7))).empty());
}

TEST_CASE("GPUDirect stays within its level") {
    const HostLayout host = eight_gpus();
    const auto reaching = [&](const HostLayout& layout, PciDistance level) {
        int cards = 0;
        for (int card = 0; card < 8; ++card) {
            cards += within_gpudirect_level(layout.distance(card_at(card), gpu_at(3)), level) ? 1 : 0;
        }
        return cards;
    };
    CHECK(reaching(host, PciDistance::loc) == 0);
    CHECK(reaching(host, PciDistance::pix) == 1);
    CHECK(reaching(host, Settings{}.gpudirect_level) == 2);
    CHECK(reaching(host, PciDistance::sys) == 8);
    CHECK(reaching({}, PciDistance::pix) == 8);
    CHECK(reaching({}, PciDistance::loc) == 0);
}

using Matches = std::vector<Match>;

Matches match(const std::vector<PortAddress>& leaders, const std::vector<PortAddress>& followers) {
    return match_ports(leaders, followers);
}

// Hosts whose cards have their number as their LID, which shows who was paired with whom.
Host numbered_host() {
    return Host([](int card) {
        PortAddress address = infiniband();
        address.lid = static_cast<uint16_t>(card);
        return address;
    });
}

size_t pairs_on_one_rail(const std::vector<PortAddress>& leaders, const std::vector<PortAddress>& followers) {
    return static_cast<size_t>(std::ranges::count_if(match(leaders, followers), [&](Match pair) {
        return leaders[pair.leader].lid == followers[pair.follower].lid;
    }));
}

TEST_CASE("ports are paired by PCI order, whatever their names and wherever each rank's list starts") {
    const Host one = numbered_host();
    Host other = numbered_host();
    other.layout = {};
    for (int card = 0; UsablePort& port : other.ports) {
        port.device = fmt::format("ib{}", 7 - card);
        port.pci = on_bus(0xa0 + card++);
        port.address.pci_bus = port.pci->bus;
    }
    other.add_on_first_node(25, infiniband());
    CHECK(pairs_on_one_rail(one.addresses(unbound, 2), other.addresses(unbound, 5)) == 8);
}

TEST_CASE("a port that was down at init moves no other to another rail") {
    Host other = numbered_host();
    other.ports.erase(other.ports.begin() + 2);
    CHECK(pairs_on_one_rail(numbered_host().addresses(unbound), other.addresses(unbound)) == 7);
}

TEST_CASE("any two subsets of ports are paired as far as they go, and on one rail where they can be") {
    const std::vector<PortAddress> all = numbered_host().addresses(unbound, 3);
    const auto subset = [&](unsigned mask) {
        std::vector<PortAddress> some = all;
        std::erase_if(some, [&](const PortAddress& port) { return (mask >> port.lid & 1) == 0; });
        return some;
    };
    for (unsigned ours = 0; ours < 256; ours += 5) {
        for (unsigned theirs = 0; theirs < 256; theirs += 7) {
            REQUIRE(match(subset(ours), subset(theirs)).size() == std::min(std::popcount(ours), std::popcount(theirs)));
            REQUIRE(pairs_on_one_rail(subset(ours), subset(theirs)) == std::popcount(ours & theirs));
        }
    }
}

TEST_CASE("ports are paired by subnet, whatever their order") {
    CHECK(match({roce("192.0.2.1/25"), roce("192.0.2.129/25")}, {roce("192.0.2.130/25"), roce("192.0.2.2/25")}) ==
          Matches{{0, 1}, {1, 0}});
    CHECK(match({roce("198.51.100.1/24"), roce("192.0.2.1/24")}, {roce("192.0.2.2/24")}) == Matches{{1, 0}});
    CHECK(match({infiniband("fe80::1"), infiniband("fe80::2")}, {infiniband("fe80::3"), infiniband("fe80::4")}) ==
          Matches{{0, 0}, {1, 1}});
}

TEST_CASE("routed ports are paired beside a management card on a shared subnet, and not with it") {
    CHECK(match({roce("10.0.0.1/8"), roce("10.1.1.1/31"), roce("10.2.1.1/31")},
                {roce("10.1.2.1/31"), roce("10.2.2.1/31"), roce("10.0.0.2/8")}) == Matches{{0, 2}, {1, 0}, {2, 1}});
    CHECK(match({roce("10.0.0.1/8"), roce("10.1.1.1/31")}, {roce("10.1.2.1/31")}) == Matches{{1, 0}});
    CHECK(match(routed_host(1).addresses(unbound), routed_host(2).addresses(unbound, 1)).front() == Match{0, 7});
}

TEST_CASE("InfiniBand subnets are crossed only by ranks that share none") {
    CHECK(match({infiniband("fec0:1::1")}, {infiniband("fec0:2::1")}) == Matches{{0, 0}});
    CHECK(match({infiniband("fec0:1::1"), infiniband()}, {infiniband("fec0:2::1"), infiniband()}) == Matches{{1, 1}});
}

TEST_CASE("ports are never paired across link layers or IP versions") {
    CHECK(match({roce("198.51.100.1/24")}, {infiniband(), roce("192.0.2.2/24")}) == Matches{{0, 1}});
    CHECK(match({roce("2001:db8::1/64")}, {infiniband("2001:db8::2"), roce("192.0.2.2/24")}).empty());
}

struct GidTable {
    std::vector<ibv_gid_entry> entries;
    std::vector<AddressRange> own;
    Settings settings;

    void add_foreign(uint32_t index, ibv_gid_type type, const char* address) {
        entries.push_back({std::bit_cast<ibv_gid>(parse_address_range(address).base), index, 1, type, 0});
    }
    void add(uint32_t index, ibv_gid_type type, const char* address) {
        add_foreign(index, type, address);
        own.push_back(parse_address_range(address));
    }
    [[nodiscard]] int chosen() const {
        const auto found = choose_gid(entries, own, settings);
        return found ? static_cast<int>(found->gid_index) : -1;
    }
};

TEST_CASE_FIXTURE(GidTable, "the GID is of RoCE v2 and routable, and IPv4 if there is one, unless an index is set") {
    add(0, IBV_GID_TYPE_ROCE_V1, "fe80::1");
    add(1, IBV_GID_TYPE_ROCE_V2, "fe80::1");
    add(2, IBV_GID_TYPE_ROCE_V2, "169.254.3.4");
    add(3, IBV_GID_TYPE_ROCE_V1, "192.0.2.1");
    CHECK(chosen() == -1);
    add(5, IBV_GID_TYPE_ROCE_V2, "2001:db8::1");
    CHECK(chosen() == 5);
    add(9, IBV_GID_TYPE_ROCE_V2, "192.0.2.1");
    CHECK(chosen() == 9);
    settings.ib_gid_index = 0;
    CHECK(chosen() == 0);
    settings.ib_gid_index = 4;
    CHECK(chosen() == -1);
}

TEST_CASE_FIXTURE(GidTable, "another container's address is not taken, though it is in this one's subnet") {
    add_foreign(3, IBV_GID_TYPE_ROCE_V2, "192.0.2.7");
    CHECK(chosen() == -1);
    add(5, IBV_GID_TYPE_ROCE_V2, "192.0.2.8/24");
    CHECK(chosen() == 5);
    settings.ib_address_range = parse_address_range("192.0.2.0/24");
    CHECK(chosen() == 5);
    settings.ib_gid_index = 3;
    CHECK(chosen() == 3);
}

TEST_CASE_FIXTURE(GidTable, "the GID is in the address range") {
    add(3, IBV_GID_TYPE_ROCE_V2, "192.0.2.1");
    add(5, IBV_GID_TYPE_ROCE_V2, "198.51.100.1");
    add(7, IBV_GID_TYPE_ROCE_V2, "2001:db8::1");
    for (const auto& [range, index] : {std::pair("198.51.0.0/16", 5), {"2001:db8::/32", 7}, {"10.0.0.0/8", -1}}) {
        settings.ib_address_range = parse_address_range(range);
        CHECK(chosen() == index);
    }
}

TEST_CASE_FIXTURE(GidTable, "settings that are meant for RoCE leave an InfiniBand port its first GID") {
    add_foreign(0, IBV_GID_TYPE_IB, "fe80::2:c903:1:2");
    add_foreign(1, IBV_GID_TYPE_IB, "fec0::2:c903:1:3");
    add_foreign(3, IBV_GID_TYPE_IB, "fe80::");
    settings.ib_address_range = parse_address_range("10.0.0.0/8");
    CHECK(chosen() == 0);
    for (const auto& [wanted, index] : {std::pair(3, 0), {77, 0}, {1, 1}}) {
        settings.ib_gid_index = wanted;
        CHECK(chosen() == index);
    }
}

TEST_CASE_FIXTURE(GidTable, "a GID's subnet is its interface's") {
    add(0, IBV_GID_TYPE_ROCE_V2, "10.0.0.1/31");
    add(1, IBV_GID_TYPE_ROCE_V2, "2001:db8::1/127");
    add_foreign(2, IBV_GID_TYPE_IB, "fe80::2:c903:1:2");
    add_foreign(3, IBV_GID_TYPE_ROCE_V2, "127.0.0.1");
    CHECK(subnet_bits_of(entries[0], own) == 96 + 31);
    CHECK(subnet_bits_of(entries[1], own) == 127);
    CHECK(subnet_bits_of(entries[2], own) == 64);
    CHECK(subnet_bits_of(entries[3], own_subnets()) == 96 + 8);
}

TEST_CASE("the partition is one of which the port is a full member, where there is one") {
    const auto chosen = [](std::vector<uint16_t> keys, std::optional<uint16_t> wanted = {}) {
        const auto key_at = [&](uint16_t index) { return keys.at(index); };
        const auto index = choose_pkey(static_cast<uint16_t>(keys.size()), key_at, wanted);
        return index ? int{*index} : -1;
    };
    CHECK(chosen({0xffff, 0x8001}) == 0);
    CHECK(chosen({0x7fff, 0x8000, 0x8001}) == 2);
    CHECK(chosen({0x7fff, 0x0001, 0}) == 0);
    CHECK(chosen({0xffff, 0x0001, 0x8001}, 0x0001) == 2);
    CHECK(chosen({0xffff, 0x0001}, 0x8001) == 1);
    CHECK(chosen({0xffff, 0}, 0x8001) == -1);
}

}  // namespace
}  // namespace comm::rdma
