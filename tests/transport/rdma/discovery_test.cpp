// Finding and refreshing ports through real verbs. Needs the machine of tests/softroce/run.
#include <dlfcn.h>

#include <algorithm>
#include <functional>

#include "lib/base/parse.hpp"
#include "lib/transport/rdma/port.hpp"
#include "tests/transport/rdma/guest.hpp"

namespace comm::rdma {
namespace {

using doctest::Contains;

// If set, it changes what each device claims to be.
std::function<void(ibv_device&)>& disguise() {
    static std::function<void(ibv_device&)> change;
    return change;
}

struct Discovery {
    Settings settings;
    Log log{LogLevel::warn, 0};

    ~Discovery() { disguise() = {}; }

    std::vector<Port> find(const char* names, std::optional<PciAddress> gpu = {}) {
        settings.ib_hca = parse_name_list(names, true);
        return find_ports({.settings = settings, .log = log, .gpu = gpu});
    }
};

struct CabledDiscovery : guest::Cable, Discovery {
    static void await(const std::string& condition) {
        guest::shell(fmt::format("timeout 60 sh -c 'until {}; do sleep 0.1; done'", condition));
    }
    static void await_gid(const char* address) { await(fmt::format("ibv_devinfo -v -d rxe2 | grep -q {}", address)); }
};

TEST_CASE_FIXTURE(CabledDiscovery, "software devices that are named are all used, and may reach a GPU") {
    const std::vector<Port> ports = find("rxe0,rxe1,rxe2,rxe3");
    REQUIRE(ports.size() == 4);
    CHECK(std::ranges::none_of(ports, &Port::spare));
    const GpuMemory memory{.dmabuf = {}, .gpu = PciAddress{}};
    CHECK(may_reach(ports[0], memory, settings));
    settings.gpudirect_level = PciDistance::loc;
    CHECK_FALSE(may_reach(ports[0], memory, settings));
}

TEST_CASE_FIXTURE(CabledDiscovery, "a refreshed port says that it is down, and has its new address once it is back") {
    Port port = find("rxe2").front();
    port.spare = true;
    port.address.order = 5;
    CHECK(refresh(port, settings).address.gid == parse_address_range("198.51.100.2").base);

    guest::shell("ip link set end2 down; ip address flush dev end2");
    await("rdma link show rxe2/1 | grep -q DOWN");
    CHECK_THROWS_WITH(refresh(port, settings), Contains("rxe2:1 is down"));

    guest::shell("ip link set end2 up; ip address add 203.0.113.2/31 dev end2");
    await("rdma link show rxe2/1 | grep -q ACTIVE");
    await_gid("203.0.113.2");
    const Port back = refresh(port, settings);
    CHECK(back.address.gid == parse_address_range("203.0.113.2").base);
    CHECK(back.address.subnet_bits == 96 + 31);
    CHECK(back.address.order == 5);
    CHECK(back.spare);
}

TEST_CASE_FIXTURE(CabledDiscovery, "the address range chooses among a port's GIDs") {
    guest::shell("ip address add 203.0.113.2/24 dev end2");
    await_gid("203.0.113.2");
    settings.ib_address_range = parse_address_range("203.0.113.0/24");
    CHECK(find("rxe2").front().address.gid == parse_address_range("203.0.113.2").base);
    CHECK_THROWS_WITH(find("rxe3"), Contains("rxe3:1 has no RoCE v2 GID of this network namespace in"));
}

#ifdef LAYOUT_FILE
TEST_CASE_FIXTURE(Discovery,
                  "the card beside the GPU is used, and one on the other socket is a spare out of its reach") {
    REQUIRE(setenv("HWLOC_XMLFILE", LAYOUT_FILE, 1) == 0);  // NOLINT(concurrency-mt-unsafe): there is one thread
    disguise() = [](ibv_device& device) {
        const std::string folder =
            fmt::format("/tmp/{}/infiniband", device.name == std::string("rxe0") ? "0001:81:00.0" : "0000:06:00.0");
        guest::shell("mkdir -p " + folder);
        device.ibdev_path[folder.copy(device.ibdev_path, sizeof device.ibdev_path - 1)] = '\0';
    };
    const GpuMemory memory{.dmabuf = {}, .gpu = PciAddress{.bus = 0x05}};
    const std::vector<Port> ports = find("rxe0,rxe1", memory.gpu);
    REQUIRE(ports.size() == 2);
    CHECK(ports[0].name() == "rxe1:1");
    CHECK_FALSE(ports[0].spare);
    CHECK(ports[1].spare);
    CHECK(may_reach(ports[0], memory, settings));
    CHECK_FALSE(may_reach(ports[1], memory, settings));
}
#endif

// A job warns of every status but COMM_ERR_UNSUPPORTED.
TEST_CASE_FIXTURE(Discovery, "a host with only EFA or iWARP devices has a fault to report") {
    for (const auto& [type, name] : {std::pair(IBV_TRANSPORT_IWARP, "iWARP"), {IBV_TRANSPORT_UNSPECIFIED, "EFA"}}) {
        disguise() = [claimed = type](ibv_device& device) { device.transport_type = claimed; };
        try {
            find("rxe");
            FAIL("it found a port");
        } catch (const Error& error) {
            CHECK(error.status() == COMM_ERR_SYSTEM);
            CHECK(doctest::String(error.what()) == Contains(name));
        }
    }
}

}  // namespace
}  // namespace comm::rdma

// The library prefers a definition that the program exports.
ibv_device** ibv_get_device_list(int* num_devices) {
    static void* const real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_get_device_list");
    ibv_device** const list = reinterpret_cast<decltype(&ibv_get_device_list)>(real)(num_devices);
    for (int i = 0; comm::rdma::disguise() && i < *num_devices; ++i) comm::rdma::disguise()(*list[i]);
    return list;
}
