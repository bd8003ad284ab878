// A made-up host with 8 GPUs and 8 cards. Each of its 2 sockets has 2 NUMA nodes of 4 cores. Each node has a PCI switch
// with 2 more below it, and each of those holds a GPU and a card.
#pragma once

#include "lib/topology/host_layout.hpp"

namespace comm::test {

inline PciAddress on_bus(int bus) { return {.bus = static_cast<uint8_t>(bus)}; }
inline PciAddress gpu_at(int number) { return on_bus(0x10 * number + 0x18); }
inline PciAddress card_at(int number) { return on_bus(0x10 * number + 0x19); }

inline CoreSet core_range(int first, int count) {
    CoreSet cores;
    for (int core = first; core < first + count; ++core) cores.set(static_cast<size_t>(core));
    return cores;
}

inline PciDevice on_node(PciAddress address, int node, std::vector<PciAddress> bridges) {
    return {address, std::move(bridges), core_range(4 * node, 4), core_range(node / 2 * 8, 8)};
}

inline HostLayout eight_gpus() {
    HostLayout host;
    for (int number = 0; number < 8; ++number) {
        const int node = number / 2;
        const int outer = 0x20 * node + 0x10;
        const int inner = 0x10 * number + 0x13;
        const auto path = [&](int way_out) {
            return std::vector{on_bus(outer), on_bus(outer + 1), on_bus(inner), on_bus(inner + 1), on_bus(way_out)};
        };
        host.devices.push_back(on_node(gpu_at(number), node, path(inner + 2)));
        host.devices.push_back(on_node(card_at(number), node, path(inner + 3)));
    }
    return host;
}

}  // namespace comm::test
