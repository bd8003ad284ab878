#include "lib/net/address_list.hpp"

#include <algorithm>
#include <functional>

namespace comm {
namespace {

size_t packed_size(const Address& address) { return address.is_v4() ? 4 : address.octets.size(); }

}  // namespace

bool AddressList::add(const Address& address) {
    const std::vector<Address> listed = unpacked();
    if (std::ranges::count(listed, address.octets, &Address::octets) != 0) return true;
    size_t used = 0;
    for (const Address& one : listed) used += packed_size(one);
    if (used + packed_size(address) > bytes_.size()) return false;
    std::ranges::copy(std::span(address.octets).last(packed_size(address)), std::span(bytes_).subspan(used).begin());
    if (address.is_v4()) is_v4_ |= 1U << listed.size();
    return true;
}

void AddressList::force(const Address& address) {
    for (std::vector<Address> kept = unpacked(); !add(address);) {
        kept.pop_back();
        *this = {};
        for (const Address& one : kept) add(one);
    }
}

std::vector<Address> AddressList::unpacked() const {
    std::vector<Address> listed;
    for (std::span<const uint8_t> rest = bytes_;;) {
        Address address = (is_v4_ >> listed.size() & 1) != 0 ? Address::loopback_v4() : Address{};
        const size_t size = packed_size(address);
        if (rest.size() < size || std::ranges::all_of(rest.first(size), std::logical_not())) return listed;
        std::ranges::copy(rest.first(size), std::span(address.octets).last(size).begin());
        listed.push_back(address);
        rest = rest.subspan(size);
    }
}

}  // namespace comm
