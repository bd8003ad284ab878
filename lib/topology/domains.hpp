#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace comm {

// Where a rank's cores lie on its host. Only equality means anything.
struct Place {
    static constexpr int16_t anywhere = -1;

    int16_t node = anywhere;   // a NUMA node, or a socket if that is smaller
    int16_t cache = anywhere;  // the last level of cache
};

// What ranks may have in common, from the smallest up.
enum class Domain : uint8_t { rank, cache, node, host };

// A communicator's ranks, grouped by the domains of their hosts. A cache domain of many ranks counts as several, and
// so do ranks that may run anywhere, so that a tree of domains is never very wide.
class Domains {
public:
    static constexpr int deepest = 3;  // levels of a tree of them
    static constexpr size_t widest_cache = 16;

    Domains() = default;
    Domains(std::span<const int> hosts, std::span<const Place> places);

    [[nodiscard]] bool empty() const { return sorted_.empty(); }
    // Those of the domain that `rank` is in.
    [[nodiscard]] std::span<const int> ranks(Domain domain, int rank) const {
        const Run run = runs_[static_cast<size_t>(rank)][static_cast<size_t>(domain)];
        return std::span(sorted_).subspan(run.first, run.count);
    }
    [[nodiscard]] bool share(Domain domain, int one, int other) const {
        return ranks(domain, one).data() == ranks(domain, other).data();
    }
    // Calls `visit(ranks)` for each `lower` domain within the `upper` one of `rank`.
    template <class Visit>
    void for_each_within(Domain lower, Domain upper, int rank, Visit visit) const {
        for (std::span<const int> rest = ranks(upper, rank); !rest.empty();) {
            const std::span<const int> next = ranks(lower, rest.front());
            visit(next);
            rest = rest.subspan(next.size());
        }
    }
    // The most `lower` domains in any `upper` one.
    [[nodiscard]] int widest(Domain lower, Domain upper) const {
        return widest_[static_cast<size_t>(lower)][static_cast<size_t>(upper)];
    }
    [[nodiscard]] int smallest_node() const { return smallest_node_; }  // in ranks

private:
    struct Run {
        uint32_t first;
        uint32_t count;
    };

    std::vector<int> sorted_;  // so that every domain is a run
    std::vector<std::array<Run, deepest + 1>> runs_;
    std::array<std::array<int, deepest + 1>, deepest + 1> widest_{};
    int smallest_node_ = 0;
};

}  // namespace comm
