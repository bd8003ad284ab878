#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "lib/gpu/kernel/layout.hpp"
#include "lib/transport/link.hpp"

namespace comm::gpu {

// The ranks of this host as the kernel numbers them, and those whose arenas it shares.
struct Places {
    std::vector<int> ranks;  // by place, ascending
    kernel::Geometry geometry = kernel::Geometry::of(1);
    uint32_t own = 0;
    uint64_t shared = 1;     // a mask of places, with this rank's
    bool whole_host = true;  // whether every pair of the host shares arenas, without which collectives are staged

    // Of a rank that shares its arena with this one.
    [[nodiscard]] std::optional<uint32_t> of(int rank) const {
        const auto found = std::ranges::lower_bound(ranks, rank);
        const auto place = static_cast<uint32_t>(found - ranks.begin());
        return found != ranks.end() && *found == rank && (shared >> place & 1) != 0 ? std::optional(place)
                                                                                    : std::nullopt;
    }
};

// Calls `visit(place)` for each bit of a mask.
template <class Visit>
void for_each_place(uint64_t mask, Visit visit) {
    for (; mask != 0; mask &= mask - 1) visit(static_cast<uint32_t>(std::countr_zero(mask)));
}

// What the lanes have moved to and from each place, as links count it for themselves.
using ArenaCounters = std::array<Counters, kernel::most_places>;

}  // namespace comm::gpu
