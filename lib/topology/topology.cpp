#include "lib/topology/topology.hpp"

#include <algorithm>
#include <numeric>

namespace comm {

Topology::Topology(std::vector<int> hosts, LinkCost near, LinkCost far, int crowding, std::span<const Place> places)
    : hosts_(std::move(hosts)),
      by_host_(hosts_.size()),
      places_(hosts_.size()),
      domains_(hosts_, places),
      smallest_host_(size()),
      near_(near),
      far_(far),
      crowding_(crowding) {
    std::iota(by_host_.begin(), by_host_.end(), 0);
    std::ranges::stable_sort(by_host_, {}, [this](int rank) { return host_of(rank); });
    for (size_t i = 0; i < by_host_.size(); ++i) {
        if (i == 0 || host_of(by_host_[i]) != host_of(by_host_[i - 1])) starts_.push_back(i);
        places_[static_cast<size_t>(by_host_[i])] = static_cast<int>(i);
    }
    starts_.push_back(by_host_.size());
    for (int host = 0; host < host_count(); ++host) {
        const auto ranks = static_cast<int>(ranks_on(host).size());
        smallest_host_ = std::min(smallest_host_, ranks);
        largest_host_ = std::max(largest_host_, ranks);
    }
}

}  // namespace comm
