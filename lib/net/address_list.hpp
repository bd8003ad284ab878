#pragma once

#include <vector>

#include "lib/net/address.hpp"

namespace comm {

// A host's addresses as they travel, without scopes: 24 of IPv4, 6 of IPv6, or a mix. Any bytes are some list.
class AddressList {
public:
    // False if there is no room. An address is listed only once.
    bool add(const Address& address);
    // Drops the last ones as far as it needs their room.
    void force(const Address& address);

    [[nodiscard]] std::vector<Address> unpacked() const;

private:
    uint32_t is_v4_ = 0;               // a bit for each address
    std::array<uint8_t, 96> bytes_{};  // ended by an address of zeros
};

}  // namespace comm
