#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace comm {

// An IP address of either family, with IPv4 mapped into IPv6. All zeros means none.
struct Address {
    using Octets = std::array<uint8_t, 16>;

    Octets octets{};
    uint32_t scope = 0;  // of a link-local address: the index of one of this host's interfaces, so it never travels

    // Nothing if `from` is neither IPv4 nor IPv6.
    static std::optional<Address> from(const sockaddr& from);
    static Address loopback_v4();

    [[nodiscard]] bool empty() const { return *this == Address{}; }
    [[nodiscard]] bool is_v4() const;
    [[nodiscard]] bool is_loopback() const;
    // Whether it is a link-local IPv6 address.
    [[nodiscard]] bool needs_scope() const { return octets[0] == 0xfe && (octets[1] & 0xc0) == 0x80; }
    [[nodiscard]] std::string text() const;
    // Fills `to` and returns its length.
    socklen_t with_port(uint16_t port, sockaddr_storage& to) const;

    bool operator==(const Address&) const = default;
};

// `addresses`, where a link-local one that has no scope stands once for each link on which `own` has such an address.
std::vector<Address> in_every_scope(std::span<const Address> addresses, std::span<const Address> own);

}  // namespace comm
