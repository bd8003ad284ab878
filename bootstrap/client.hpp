#pragma once

#include <stop_token>

#include "bootstrap/root_address.hpp"
#include "lib/base/bytes.hpp"
#include "lib/net/address.hpp"

namespace comm::bootstrap {

// What a launcher, or the caller of comm_init_rank, says of this process.
struct LaunchInfo {
    int rank = 0;
    int size = 1;
    RootAddress root = {};
    // Set where a launcher has placed the ranks, so that rank 0 may be on another host than the root's.
    std::optional<bool> first_on_host = {};
};

// An allgather through the bootstrap server, which rank 0, or the first rank on the root's host, starts unless it runs
// already. The timeout counts from the latest arrival. A failure that the server knows of is thrown on every rank that
// has come. Returns an address of each rank: where the server saw it, or for a rank of the server's host, where this
// one found that.
std::vector<Address> allgather(const LaunchInfo& launch, Bytes mine, MutableBytes all, const Settings& settings,
                               const std::stop_token& cancelled = {});

}  // namespace comm::bootstrap
