#pragma once

#include <string>
#include <vector>

#include "lib/base/settings.hpp"
#include "lib/net/address_list.hpp"

namespace comm {

struct InterfaceAddress {
    std::string interface;
    Address address;
    int megabits;  // the interface's speed, or 0 if it does not tell
};

// Every address of each running interface that `allowed` takes, the most promising first: fast before slow, and last
// those that seldom lead to another host (containers' bridges, link-local ones, then loopback).
// Throws COMM_ERR_ARGUMENT if `allowed` names interfaces and takes none.
std::vector<InterfaceAddress> local_addresses(const NameList& allowed);
// The same, without their interfaces.
std::vector<Address> own_addresses(const NameList& allowed = {});

// Those of them that other hosts are to try, in the same order. It always has those on which this process is connected
// to something, since the ranks may have met there.
AddressList offered_addresses(const NameList& allowed);

// Where to try a process that has offered `addresses`, from a host with `own`. A `local` one shares its loopback.
std::vector<Address> addresses_to_dial(std::span<const Address> addresses, std::span<const Address> own, bool local);

// Equal for the threads that share a loopback interface.
uint64_t network_identity();

// The address from which this host would dial `address`, if it has a route. No packet is sent.
std::optional<Address> source_for(const Address& address);

}  // namespace comm
