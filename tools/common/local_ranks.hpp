#pragma once

#include <comm/comm.h>

#include <functional>
#include <string_view>

namespace comm::tools {

constexpr int most_local_ranks = 1024;

using RankMain = std::function<int(int rank, const comm_unique_id_t& id)>;

// Forks `size` ranks that share a unique id, and returns 0 or the status of the first that failed.
// A failure ends the others, and none outlives this process, which must have no threads yet.
int run_local_ranks(std::string_view tool, int size, const RankMain& rank_main);

}  // namespace comm::tools
