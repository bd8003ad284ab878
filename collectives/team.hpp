#pragma once

#include <algorithm>
#include <span>

#include "collectives/schedule.hpp"
#include "lib/topology/topology.hpp"

namespace comm::algorithms {

// The ranks that run an algorithm together, in a circle, as one of them sees it. Members have indices from 0.
class Team {
public:
    // These ranks, which must outlive the team, as one of them sees it.
    Team(std::span<const int> ranks, int rank)
        : Team(static_cast<int>(ranks.size()), static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()),
               ranks) {}

    static Team everyone(const Schedule& s) { return {s.size(), s.rank(), {}}; }
    // Everyone, in an order that enters each host once.
    static Team by_host(const Topology& topology, int rank) {
        return {topology.size(), topology.place_of(rank), topology.by_host()};
    }
    static Team host(const Topology& topology, int rank) {
        const auto ranks = topology.ranks_on(topology.host_of(rank));
        return {static_cast<int>(ranks.size()), topology.index_on_host(rank), ranks};
    }
    // One rank of each host: that with index `lane`, counting round again on a host that has too few.
    static Team lane(const Topology& topology, int rank, int lane) {
        return {topology.host_count(), topology.host_of(rank), {}, &topology, static_cast<size_t>(lane)};
    }

    [[nodiscard]] int size() const { return size_; }
    [[nodiscard]] int index() const { return index_; }
    [[nodiscard]] int distance_from(int index) const { return (index_ + size_ - index) % size_; }

    // These three give ranks. A distance is at most the size.
    [[nodiscard]] int rank(int index) const {
        if (hosts_ == nullptr) return ranks_.empty() ? index : ranks_[static_cast<size_t>(index)];
        const auto ranks = hosts_->ranks_on(index);
        return ranks[lane_ % ranks.size()];
    }
    [[nodiscard]] int ahead(int distance) const { return rank((index_ + distance) % size_); }
    [[nodiscard]] int behind(int distance) const { return ahead(size_ - distance); }
    void append_others(std::vector<int>& ranks) const {
        for (int distance = 1; distance < size_; ++distance) ranks.push_back(ahead(distance));
    }

private:
    Team(int size, int index, std::span<const int> ranks, const Topology* hosts = nullptr, size_t lane = 0)
        : size_(size), index_(index), ranks_(ranks), hosts_(hosts), lane_(lane) {}

    int size_;
    int index_;
    std::span<const int> ranks_;
    const Topology* hosts_;
    size_t lane_;
};

}  // namespace comm::algorithms
