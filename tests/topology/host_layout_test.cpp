#include <doctest/doctest.h>
#include <sched.h>

#include <cstdlib>

#include "tests/topology/eight_gpus.hpp"

namespace comm::test {
namespace {

using enum PciDistance;

TEST_CASE("a device's PCI address is the innermost on its path in sysfs") {
    CHECK(pci_address_in("/sys/devices/pci0000:16/0000:16:02.0/0000:1b:00.1/infiniband/mlx5_1") ==
          PciAddress{0, 0x1b, 0, 1});
    CHECK(pci_address_in("/sys/devices/pci10000:00/10000:c1:1f.7/mlx5_core.sf.2/infiniband/mlx5_9") ==
          PciAddress{0x10000, 0xc1, 0x1f, 7});
    for (const char* const path : {"", "/", "/sys/devices/virtual/infiniband/rxe0", "/sys/devices/pci0000:16",
                                   "/0000:100:00.0", "/0000:1b:00.", "/0000:1b:00.0:pcie001"}) {
        CHECK_FALSE(pci_address_in(path).has_value());
    }
}

TEST_CASE("the distance between two devices is that of the switches and processors between them") {
    HostLayout host = eight_gpus();
    host.devices.push_back(on_node(on_bus(2), 0, {on_bus(1)}));
    host.devices.push_back(on_node(on_bus(3), 0, {}));
    for (const auto& [other, expected] : std::vector<std::pair<PciAddress, PciDistance>>{{gpu_at(0), loc},
                                                                                         {card_at(0), pix},
                                                                                         {card_at(1), pxb},
                                                                                         {on_bus(2), phb},
                                                                                         {on_bus(3), phb},
                                                                                         {card_at(2), sys},
                                                                                         {card_at(7), sys}}) {
        CHECK(host.distance(gpu_at(0), other) == expected);
        CHECK(host.distance(other, gpu_at(0)) == expected);
    }
    CHECK_FALSE(host.distance(gpu_at(0), on_bus(0xff)).has_value());
}

TEST_CASE("a rank is where its GPU is, and without a known one where its cores are") {
    const HostLayout host = eight_gpus();
    CHECK(host.remoteness({gpu_at(7), core_range(0, 1)}, card_at(7)) == Remoteness{pix, false});
    CHECK(host.remoteness({gpu_at(7), core_range(0, 1)}, card_at(0)) == Remoteness{sys, true});
    for (const std::optional<PciAddress> gpu : {std::optional<PciAddress>(), std::optional(on_bus(0xff))}) {
        CHECK(host.remoteness({gpu, core_range(0, 1)}, card_at(1)) == Remoteness{phb, false});
        CHECK(host.remoteness({gpu, core_range(0, 1)}, card_at(2)) == Remoteness{sys, false});
        CHECK(host.remoteness({gpu, core_range(0, 1)}, card_at(4)) == Remoteness{sys, true});
    }
}

std::pair<int, int> node_and_cache(const HostLayout& host, const CoreSet& cores) {
    const Place place = host.place_of(cores);
    return {place.node, place.cache};
}

TEST_CASE("a rank's place is the smallest node and the cache that hold all its cores") {
    constexpr int anywhere = Place::anywhere;
    HostLayout host;
    CHECK(node_and_cache(host, core_range(0, 1)) == std::pair(anywhere, anywhere));

    // Two sockets. The first has two NUMA nodes, and the second is one. A cache has four cores.
    host.nodes = {core_range(0, 16), core_range(16, 16), core_range(0, 8), core_range(8, 8), core_range(16, 16)};
    for (int first = 0; first < 32; first += 4) host.caches.push_back(core_range(first, 4));
    CHECK(node_and_cache(host, core_range(9, 1)) == std::pair(3, 2));
    CHECK(node_and_cache(host, core_range(4, 4)) == std::pair(2, 1));
    CHECK(node_and_cache(host, core_range(3, 2)) == std::pair(2, anywhere));
    CHECK(node_and_cache(host, core_range(7, 2)) == std::pair(0, anywhere));
    CHECK(node_and_cache(host, core_range(31, 1)) == std::pair(1, 7));
    CHECK(node_and_cache(host, core_range(16, 16)) == std::pair(1, anywhere));
    CHECK(node_and_cache(host, core_range(15, 2)) == std::pair(anywhere, anywhere));
    CHECK(node_and_cache(host, core_range(32, 1)) == std::pair(anywhere, anywhere));

    // One NUMA node for both sockets, as where memory is interleaved.
    host.nodes = {core_range(0, 16), core_range(16, 16), core_range(0, 32)};
    CHECK(node_and_cache(host, core_range(0, 1)) == std::pair(0, 0));
    CHECK(node_and_cache(host, core_range(16, 1)) == std::pair(1, 4));
}

TEST_CASE("the allowed cores are those of the thread's affinity") {
    cpu_set_t one{};
    const int core = sched_getcpu();
    CPU_SET(static_cast<size_t>(core), &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(allowed_cores() == core_range(core, 1));
}

#ifdef WITH_HWLOC
TEST_CASE("hwloc's picture of a host gives its distances" * doctest::skip(secure_getenv("HWLOC_XMLFILE") == nullptr)) {
    const HostLayout& host = host_layout();
    const PciAddress gpu = on_bus(0x05);
    REQUIRE(host.devices.size() == 5);
    CHECK(host.distance(gpu, on_bus(0x06)) == pix);
    CHECK(host.distance(gpu, on_bus(0x07)) == pxb);
    CHECK(host.distance(gpu, {0, 0x08, 0, 1}) == phb);
    CHECK(host.distance(gpu, {1, 0x81, 0, 0}) == sys);
    CHECK(host.remoteness({{}, core_range(1, 1)}, {1, 0x81, 0, 0}) == Remoteness{phb, false});
    CHECK(host.remoteness({{}, core_range(1, 1)}, on_bus(0x06)) == Remoteness{sys, true});
}

TEST_CASE("hwloc's picture of a host gives its places" * doctest::skip(secure_getenv("HWLOC_XMLFILE") == nullptr)) {
    CHECK(node_and_cache(host_layout(), core_range(0, 1)) == std::pair(0, 0));
    CHECK(node_and_cache(host_layout(), core_range(1, 1)) == std::pair(1, 1));
    CHECK(node_and_cache(host_layout(), core_range(0, 2)) == std::pair<int, int>(Place::anywhere, Place::anywhere));
}
#else
TEST_CASE("without hwloc a host is flat") { CHECK(host_layout().devices.empty()); }
#endif

}  // namespace
}  // namespace comm::test
