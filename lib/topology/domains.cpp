#include "lib/topology/domains.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "lib/base/bytes.hpp"

namespace comm {

Domains::Domains(std::span<const int> hosts, std::span<const Place> places)
    : sorted_(places.size()), runs_(places.size()), smallest_node_(static_cast<int>(places.size())) {
    using enum Domain;
    const auto key = [&](Domain domain, int of) {
        const auto index = static_cast<size_t>(of);
        return std::tuple(hosts[index], domain <= node ? places[index].node : 0,
                          domain <= cache ? places[index].cache : 0, domain == rank ? of : 0);
    };
    std::iota(sorted_.begin(), sorted_.end(), 0);
    std::ranges::sort(sorted_, {}, [&](int of) { return key(rank, of); });

    for (const Domain upper : {rank, cache, node, host}) {
        for (size_t first = 0, count = 0; first < sorted_.size(); first += count) {
            const std::span<const int> rest = std::span(sorted_).subspan(first);
            const auto is_within = [&](int of) { return key(upper, of) == key(upper, rest.front()); };
            count = static_cast<size_t>(std::ranges::partition_point(rest, is_within) - rest.begin());
            if (upper == cache) count = divide_up(count, divide_up(count, widest_cache));
            if (upper == node) smallest_node_ = std::min(smallest_node_, static_cast<int>(count));
            for (const int of : rest.first(count)) {
                runs_[static_cast<size_t>(of)][static_cast<size_t>(upper)] = {static_cast<uint32_t>(first),
                                                                              static_cast<uint32_t>(count)};
            }
            for (size_t lower = 0; lower < static_cast<size_t>(upper); ++lower) {
                int within = 0;
                for_each_within(static_cast<Domain>(lower), upper, rest.front(), [&](auto) { ++within; });
                int& most = widest_[lower][static_cast<size_t>(upper)];
                most = std::max(most, within);
            }
        }
    }
}

}  // namespace comm
