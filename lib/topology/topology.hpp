#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "lib/topology/domains.hpp"

namespace comm {

// What a transport expects of its links, for choosing algorithms. Only the ratios matter.
struct LinkCost {
    float latency;     // seconds from a send until the peer has it
    float overhead;    // seconds of processor time that a message costs at each end
    float per_byte;    // seconds
    float slice;       // bytes that one link should carry in a step of a pipeline
    float window = 0;  // bytes that it likes to have in flight, if its receiver must grant them; else 0
};

constexpr LinkCost worse(const LinkCost& a, const LinkCost& b) {
    return {std::max(a.latency, b.latency), std::max(a.overhead, b.overhead), std::max(a.per_byte, b.per_byte),
            std::max(a.slice, b.slice), std::max(a.window, b.window)};
}

// Estimates. Through the host, each hop hands over between a GPU and its host twice, which only long slices hide.
constexpr LinkCost through_gpus_host{.latency = 1e-5F, .overhead = 3e-6F, .per_byte = 0, .slice = 4 << 20};
constexpr LinkCost between_gpus{.latency = 2.5e-6F, .overhead = 5e-8F, .per_byte = 5e-12F, .slice = 4 << 20};

// What all the ranks of a communicator agreed at init, and so all that the choice of an algorithm may depend on.
class Topology {
public:
    // `hosts` numbers the host of each rank from 0, in order of first appearance. There are `places` only if the
    // ranks of each host share a segment.
    Topology(std::vector<int> hosts, LinkCost near, LinkCost far, int crowding, std::span<const Place> places = {});

    [[nodiscard]] int size() const { return static_cast<int>(hosts_.size()); }
    [[nodiscard]] int host_count() const { return static_cast<int>(starts_.size()) - 1; }
    [[nodiscard]] int host_of(int rank) const { return hosts_[static_cast<size_t>(rank)]; }
    // In ascending order.
    [[nodiscard]] std::span<const int> ranks_on(int host) const {
        const auto index = static_cast<size_t>(host);
        return std::span(by_host_).subspan(starts_[index], starts_[index + 1] - starts_[index]);
    }
    // Every rank, host after host, and the place of a rank in that order.
    [[nodiscard]] std::span<const int> by_host() const { return by_host_; }
    [[nodiscard]] int place_of(int rank) const { return places_[static_cast<size_t>(rank)]; }
    [[nodiscard]] int index_on_host(int rank) const { return place_of(rank) - place_of(ranks_on(host_of(rank))[0]); }
    [[nodiscard]] int smallest_host() const { return smallest_host_; }  // in ranks
    [[nodiscard]] int largest_host() const { return largest_host_; }
    // Whether each host's ranks follow one another.
    [[nodiscard]] bool has_consecutive_hosts() const { return std::ranges::is_sorted(hosts_); }

    [[nodiscard]] bool has_segment() const { return !domains_.empty(); }
    [[nodiscard]] const Domains& domains() const { return domains_; }  // if it has
    [[nodiscard]] Topology without_segment() const { return {hosts_, near_, far_, crowding_}; }

    [[nodiscard]] const LinkCost& near() const { return near_; }  // within a host
    [[nodiscard]] const LinkCost& far() const { return far_; }    // between hosts
    // The most ranks that take turns on one core. Above 1, every round costs that many context switches.
    [[nodiscard]] int crowding() const { return crowding_; }

private:
    std::vector<int> hosts_;
    std::vector<int> by_host_;
    std::vector<int> places_;
    std::vector<size_t> starts_;
    Domains domains_;
    int smallest_host_;
    int largest_host_ = 0;
    LinkCost near_;
    LinkCost far_;
    int crowding_;
};

}  // namespace comm
