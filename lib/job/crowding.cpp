#include "lib/job/crowding.hpp"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <internal/cgroup.hpp>
#include <map>

#include "lib/base/bytes.hpp"

namespace comm {
namespace {

Affinity affinity_of(std::span<const uint16_t> cores) {
    std::vector<Affinity::Range> ranges;
    for (size_t start = 0, end = 0; start < cores.size(); start = end) {
        const auto gap_before = [&](size_t index) {
            return index < cores.size() ? cores[index] - cores[index - 1] : 0;
        };
        // A single core must not take the first of a run that follows it.
        const bool single = gap_before(start + 1) > 1 && gap_before(start + 2) == 1;
        const int stride = single ? 1 : std::max(gap_before(start + 1), 1);
        for (end = start + 1; gap_before(end) == stride;) ++end;
        ranges.push_back({cores[start], static_cast<uint16_t>(end - start), static_cast<uint16_t>(stride)});
    }
    std::ranges::stable_sort(ranges, std::greater(), &Affinity::Range::count);
    Affinity affinity{};
    for (size_t i = 0; i < ranges.size(); ++i) {
        if (i < affinity.ranges.size()) {
            affinity.ranges[i] = ranges[i];
        } else {
            affinity.unlisted += ranges[i].count;
        }
    }
    return affinity;
}

// Places a machine's ranks on its cores, by bipartite matching: first one on a core, then two, and so on. A search for
// room that fails has reached exactly those ranks that cannot all do with so few on a core (Hall's theorem).
class CoreMatching {
public:
    CoreMatching(const std::map<Affinity, int>& ranks_by_mask, size_t ranks) {
        for (const auto& [affinity, count] : ranks_by_mask) add_group(affinity, count, ranks);
        for (int limit = 1; std::ranges::any_of(groups_, &Group::unplaced); ++limit) {
            for (Group& group : groups_) {
                while (group.unplaced > 0 && group.crowding <= limit) place_one(group, limit);
            }
        }
    }

    // In the order of the masks.
    [[nodiscard]] int crowding(size_t group) const { return groups_[group].crowding; }

private:
    struct Core;
    // The ranks of one mask.
    struct Group {
        std::vector<Core*> cores;
        int unplaced;
        int crowding = 1;
    };
    struct Core {
        int load = 0;
        std::map<Group*, int> placed;
    };
    // A rank of some group could leave `core` to one of `wanted_by`.
    struct Swap {
        Core* core;
        Group* wanted_by;
    };

    // As many cores as the machine has ranks are as good as any more.
    void add_group(const Affinity& affinity, int ranks, size_t enough) {
        std::vector<Core*> cores;
        for (const Affinity::Range& range : affinity.ranges) {
            for (int64_t i = 0; i < range.count && cores.size() < enough; ++i) {
                cores.push_back(&cores_[range.first + i * range.stride]);
            }
        }
        for (int i = 0; (i < affinity.unlisted || cores.empty()) && cores.size() < enough; ++i) {
            cores.push_back(&cores_[--last_unlisted_]);
        }
        groups_.push_back({std::move(cores), ranks});
    }

    static void place_one(Group& start, int limit) {
        std::map<Group*, Swap> reached{{&start, {}}};
        std::vector<Group*> queue{&start};
        for (size_t next = 0; next < queue.size(); ++next) {
            Group* const group = queue[next];
            const auto room = std::ranges::find_if(group->cores, [&](const Core* core) { return core->load < limit; });
            if (room != group->cores.end()) {
                --start.unplaced;
                return shift({*room, group}, reached);
            }
            for (Core* const core : group->cores) {
                for (const auto& [other, count] : core->placed) {
                    const bool may_move = count > 0 && other->crowding <= limit;
                    if (may_move && reached.try_emplace(other, Swap{core, group}).second) queue.push_back(other);
                }
            }
        }
        for (Group* const group : queue) group->crowding = limit + 1;
    }

    // Along the augmenting path, from the core that has room back to the new rank.
    static void shift(Swap step, const std::map<Group*, Swap>& reached) {
        ++step.core->load;
        while (step.core != nullptr) {
            Group* const moved = step.wanted_by;
            ++step.core->placed[moved];
            step = reached.at(moved);
            if (step.core != nullptr) --step.core->placed[moved];
        }
    }

    std::map<int64_t, Core> cores_;
    int64_t last_unlisted_ = 0;
    std::vector<Group> groups_;
};

void judge_machine(std::span<const CpuLimits> all, std::span<const size_t> ranks, std::span<int> crowding) {
    std::map<Affinity, int> by_mask;
    std::map<uint32_t, size_t> in_cgroup;
    for (const size_t rank : ranks) {
        const CpuLimits& limits = all[rank];
        ++by_mask[limits.affinity];
        for (size_t i = 0; i < limits.quotas.size(); ++i) {
            if (limits.quotas[i] != 0) ++in_cgroup[limits.cgroups[i]];
        }
    }
    const CoreMatching matching(by_mask, ranks.size());
    std::map<Affinity, int> crowding_by_mask;
    for (size_t group = 0; const auto& entry : by_mask) crowding_by_mask[entry.first] = matching.crowding(group++);

    for (const size_t rank : ranks) {
        const CpuLimits& limits = all[rank];
        crowding[rank] = crowding_by_mask[limits.affinity];
        for (size_t i = 0; i < limits.quotas.size(); ++i) {
            if (limits.quotas[i] == 0) continue;
            const size_t sharing = std::min(in_cgroup[limits.cgroups[i]], ranks.size());
            crowding[rank] = std::max(crowding[rank], static_cast<int>(divide_up(sharing, limits.quotas[i])));
        }
    }
}

}  // namespace

CpuLimits CpuLimits::of(uint64_t machine, std::span<const uint16_t> cores, std::span<const cgroup::CpuQuota> quotas) {
    CpuLimits limits{machine, affinity_of(cores), {}, {}};
    for (size_t i = 0; i < std::min(quotas.size(), limits.quotas.size()); ++i) {
        limits.cgroups[i] = static_cast<uint32_t>(quotas[i].cgroup);
        limits.quotas[i] = static_cast<uint16_t>(std::min<double>(std::ceil(quotas[i].cores), UINT16_MAX));
    }
    return limits;
}

CpuLimits CpuLimits::own(uint64_t machine) {
    std::array<cpu_set_t, 8> sets{};
    const bool unknown = sched_getaffinity(0, sizeof sets, sets.data()) != 0;
    std::vector<uint16_t> cores;
    for (size_t core = 0; core < sets.size() * CPU_SETSIZE; ++core) {
        if (unknown || CPU_ISSET_S(core, sizeof sets, sets.data())) cores.push_back(static_cast<uint16_t>(core));
    }
    return of(machine, cores, cgroup::cpu_quotas());
}

std::vector<int> crowding_of(std::span<const CpuLimits> ranks) {
    std::map<uint64_t, std::vector<size_t>> machines;
    for (size_t rank = 0; rank < ranks.size(); ++rank) machines[ranks[rank].machine].push_back(rank);
    std::vector<int> crowding(ranks.size());
    for (const auto& machine : machines) judge_machine(ranks, machine.second, crowding);
    return crowding;
}

}  // namespace comm
