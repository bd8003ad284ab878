// How many ranks take turns on a core, by their affinity masks and their cgroups' quotas.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

namespace comm {

namespace cgroup {
struct CpuQuota;
}

// An affinity mask in a few bytes, however large the machine.
struct Affinity {
    struct Range {
        uint16_t first;
        uint16_t count;
        uint16_t stride;  // some machines number their sockets' cores in turn

        auto operator<=>(const Range&) const = default;
    };
    std::array<Range, 5> ranges;
    uint16_t unlisted;  // cores beyond the longest ranges, which count as shared by ranks of equal masks alone

    auto operator<=>(const Affinity&) const = default;
};

// The processor time that a rank may use. It travels as it is.
struct CpuLimits {
    uint64_t machine;  // equal where ranks share a kernel
    Affinity affinity;
    std::array<uint32_t, 4> cgroups;  // those with the tightest quotas
    std::array<uint16_t, 4> quotas;   // of each, in cores rounded up, or 0 for none

    // `cores` ascend, and so do `quotas`.
    static CpuLimits of(uint64_t machine, std::span<const uint16_t> cores, std::span<const cgroup::CpuQuota> quotas);
    // Of the calling thread.
    static CpuLimits own(uint64_t machine);
};

// For each rank, how many share its core when all are spread as evenly as their masks allow, or how many a quota of
// its own has for each core, whichever is more. It is 1 for a rank that need never wait for another.
std::vector<int> crowding_of(std::span<const CpuLimits> ranks);

}  // namespace comm
