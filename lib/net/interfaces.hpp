#pragma once

#include <string>
#include <vector>

#include "lib/base/settings.hpp"
#include "lib/net/address.hpp"

namespace comm {

struct InterfaceAddress {
    std::string interface;
    Address address;
    int megabits;  // the interface's speed, or 0 if it does not tell
};

// The first IPv4 and IPv6 address of each running interface that `allowed` takes, the most promising first:
// fast before slow, and last those that seldom lead to another host (containers' bridges, then loopback).
// Throws COMM_ERR_ARGUMENT if `allowed` names interfaces and takes none.
std::vector<InterfaceAddress> local_addresses(const NameList& allowed);

}  // namespace comm
