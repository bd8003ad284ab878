// Which entries of a port's tables of GIDs and partition keys a rank uses.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "lib/base/settings.hpp"
#include "lib/transport/rdma/port_address.hpp"

namespace comm::rdma {

// Every address of this network namespace's interfaces, each as the base of its subnet.
std::vector<AddressRange> own_subnets();

// RoCE: the entry at COMM_IB_GID_INDEX, or else one of version 2 whose address is in `own` and COMM_IB_ADDRESS_RANGE.
// InfiniBand: the entry at that index if the port has one, or else the first.
std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table, std::span<const AddressRange> own,
                                        const Settings& settings);

// How many of the entry's leading bits name its subnet.
uint8_t subnet_bits_of(const ibv_gid_entry& entry, std::span<const AddressRange> own);

// False for an unused entry of a port's table.
bool is_pkey(uint16_t entry);

// The index of a key of the partition `wanted`, or else of the first partition of which the port is a full member.
// It reads only the keys that it needs, since each may be a command to the card.
std::optional<uint16_t> choose_pkey(uint16_t entries, const std::function<uint16_t(uint16_t index)>& key_at,
                                    std::optional<uint16_t> wanted);

}  // namespace comm::rdma
