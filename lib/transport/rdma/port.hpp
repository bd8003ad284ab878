// The ports of this host's devices that a rank uses.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lib/transport/rdma/device.hpp"
#include "lib/transport/rdma/port_address.hpp"
#include "lib/transport/rdma/port_choice.hpp"
#include "lib/transport/transport.hpp"

namespace comm::rdma {

struct Port {
    std::shared_ptr<Device> device;
    uint8_t number;
    uint8_t gid_index;
    uint16_t pkey_index;
    PortAddress address;
    double gigabits;  // a second
    bool spare;       // usable, but farther from the rank than the others, or beyond `most_rails`

    [[nodiscard]] std::string name() const { return fmt::format("{}:{}", device->name(), number); }
};

// The ports that the rank uses, and then its spares: at least one, or an Error that says what is wrong with each.
std::vector<Port> find_ports(const TransportContext& context);

// The port with the GID and address that it has now, or an Error that says why it cannot be used.
Port refresh(const Port& port, const Settings& settings);

// Whether COMM_GPUDIRECT_LEVEL lets the port reach that GPU. Where their distance is unknown, only LOC forbids it.
bool may_reach(const Port& port, const GpuMemory& memory, const Settings& settings);

}  // namespace comm::rdma
