// This host's layout, from hwloc, which is opened at run time.
#include <dlfcn.h>
#include <hwloc.h>

#include <algorithm>

#include "lib/base/error.hpp"
#include "lib/base/fork_guard.hpp"
#include "lib/topology/host_layout.hpp"

namespace comm {
namespace {

// The functions that hwloc exports. Its header's inline helpers call others, and would need linking.
class Hwloc {
    template <class Function>
    Function* find(const char* name) {
        void* const address = library_ != nullptr ? dlsym(library_, name) : nullptr;
        complete_ = complete_ && address != nullptr;
        return reinterpret_cast<Function*>(address);
    }

    // Every 2.x has this name. Never closed: the plug-ins that it loads may not be safe to unload.
    void* library_ = dlopen("libhwloc.so.15", RTLD_NOW | RTLD_LOCAL);
    bool complete_ = true;

public:
    [[nodiscard]] bool complete() const { return complete_; }

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member of that name
#define COMM_HWLOC_FUNCTION(name) decltype(&hwloc_##name) name = find<decltype(hwloc_##name)>("hwloc_" #name)
    COMM_HWLOC_FUNCTION(topology_init);
    COMM_HWLOC_FUNCTION(topology_destroy);
    COMM_HWLOC_FUNCTION(topology_set_components);
    COMM_HWLOC_FUNCTION(topology_set_flags);
    COMM_HWLOC_FUNCTION(topology_set_type_filter);
    COMM_HWLOC_FUNCTION(topology_load);
    COMM_HWLOC_FUNCTION(get_type_depth);
    COMM_HWLOC_FUNCTION(get_obj_by_depth);
    COMM_HWLOC_FUNCTION(bitmap_isset);
#undef COMM_HWLOC_FUNCTION
};

PciAddress pci_address_of(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
    return {pci.domain, pci.bus, pci.dev, pci.func};
}

CoreSet cores_under(const Hwloc& hwloc, const hwloc_obj& object) {
    CoreSet cores;
    for (unsigned core = 0; core < cores.size(); ++core) cores[core] = hwloc.bitmap_isset(object.cpuset, core) != 0;
    return cores;
}

PciDevice describe_pci_device(const Hwloc& hwloc, const hwloc_obj& object) {
    PciDevice device{};
    device.address = pci_address_of(object.attr->pcidev);
    // Bridges have no cores. The first object above them is the one to whose cores the device is local.
    const hwloc_obj* above = object.parent;
    for (; above->cpuset == nullptr; above = above->parent) {
        if (above->type == HWLOC_OBJ_BRIDGE && above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) {
            device.bridges.push_back(pci_address_of(above->attr->bridge.upstream.pci));
        }
    }
    std::ranges::reverse(device.bridges);
    device.node_cores = cores_under(hwloc, *above);
    while (above->type != HWLOC_OBJ_PACKAGE && above->parent != nullptr) above = above->parent;
    device.socket_cores = cores_under(hwloc, *above);
    return device;
}

HostLayout read_host_layout() {
    const Hwloc hwloc;
    hwloc_topology_t topology = nullptr;
    if (!hwloc.complete() || hwloc.topology_init(&topology) != 0) return {};
    const OnExit destroy([&] { hwloc.topology_destroy(topology); });

    // Linux's own files tell all that we need. Of the other sources, x86 moves this thread from core to core, gl dials
    // X displays, and most of the rest start a GPU's runtime. One that is not installed is refused, which does no harm.
    for (const char* const source : {"x86", "pci", "gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"}) {
        hwloc.topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, source);
    }
    // A card's cores may all be outside this process's cgroup.
    hwloc.topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    for (const hwloc_obj_type_t type : {HWLOC_OBJ_BRIDGE, HWLOC_OBJ_PCI_DEVICE}) {
        hwloc.topology_set_type_filter(topology, type, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    }
    if (hwloc.topology_load(topology) != 0) return {};

    HostLayout layout;
    const auto for_each = [&](hwloc_obj_type_t type, auto visit) {
        const int depth = hwloc.get_type_depth(topology, type);
        for (const hwloc_obj* one = hwloc.get_obj_by_depth(topology, depth, 0); one != nullptr; one = one->next_cousin)
            visit(*one);
    };
    for_each(HWLOC_OBJ_PCI_DEVICE, [&](const auto& one) { layout.devices.push_back(describe_pci_device(hwloc, one)); });
    for (const hwloc_obj_type_t type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_NUMANODE}) {
        for_each(type, [&](const auto& one) { layout.nodes.push_back(cores_under(hwloc, one)); });
    }
    for_each(HWLOC_OBJ_L3CACHE, [&](const auto& one) { layout.caches.push_back(cores_under(hwloc, one)); });
    return layout;
}

}  // namespace

// Never destroyed, as threads may outlive static destructors.
const HostLayout& host_layout() {
    const ForkGuard loading_hwloc;
    static const auto& layout = *new HostLayout(read_host_layout());
    return layout;
}

}  // namespace comm
