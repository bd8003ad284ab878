#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>

namespace comm {

// As in 0000:1b:00.0. Addresses compare in the order that lspci lists them.
struct PciAddress {
    uint32_t domain = 0;
    uint8_t bus = 0;
    uint8_t device = 0;
    uint8_t function = 0;

    auto operator<=>(const PciAddress&) const = default;
};

// The innermost PCI device on a path under /sys/devices, which has no symbolic links.
std::optional<PciAddress> pci_address_in(std::string_view path);

}  // namespace comm
