#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace comm {

// An IP address of either family, with IPv4 mapped into IPv6. It travels as it is. All zeros means none.
struct Address {
    std::array<uint8_t, 16> octets{};

    // Nothing if `from` is neither IPv4 nor IPv6.
    static std::optional<Address> from(const sockaddr& from);
    static Address loopback_v4();

    [[nodiscard]] bool empty() const { return *this == Address{}; }
    [[nodiscard]] bool is_v4() const;
    [[nodiscard]] bool is_loopback() const;
    // Such an IPv6 address means nothing without the name of an interface, which differs between hosts.
    [[nodiscard]] bool needs_scope() const { return octets[0] == 0xfe && (octets[1] & 0xc0) == 0x80; }
    [[nodiscard]] std::string text() const;
    // Fills `to` and returns its length.
    socklen_t with_port(uint16_t port, sockaddr_storage& to) const;

    bool operator==(const Address&) const = default;
};

}  // namespace comm
