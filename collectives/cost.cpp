#include "collectives/cost.hpp"

#include <algorithm>
#include <cmath>

#include "collectives/levels.hpp"

namespace comm::algorithms {

constexpr double scratch_budget = 4 << 20;
constexpr size_t cache_line = 64;
// On links with a window. Two slices let one round travel while the last one's acknowledgements do.
constexpr double fewest_slices_in_flight = 2;
constexpr double most_slices_in_flight = 16;
constexpr double narrowest_slice = 1.0 / 16;  // of the widest

Cost Level::price(const Traffic& traffic, size_t block) const {
    if (traffic.blocks == 0) return {};
    const auto bytes = static_cast<double>(block);
    // The busiest rank shares its core, or its host's network, with average ones.
    const double turns = crowding == 1 ? 1 : 1 + (crowding - 1) * traffic.mean / traffic.blocks;
    const double busy = traffic.blocks + (sharers - 1) * traffic.mean;
    const double copies = traffic.copies * copy_step_seconds;
    // A single round needs no pipeline: the links stream it.
    return {.row = traffic.rounds > 1 || traffic.scratch > 0 ? block : 0,
            .latency = traffic.rounds * double{link.latency} + traffic.turns * turn_latency(),
            .overhead = turns * (traffic.messages * link.overhead + copies),
            .per_slice = turns * (traffic.rows * link.overhead + copies) + (link.window > 0 ? 0 : round_latency()),
            .busy = busy * bytes * link.per_byte,
            .path = std::max(busy, traffic.path) * bytes * link.per_byte,
            .widest_slice = link.slice,
            .window = link.window,
            .scratch_bytes = traffic.scratch * bytes};
}

Cost overlap(size_t row, const Cost& near, const Cost& far) {
    return {.row = row,
            .latency = near.latency + far.latency,
            .overhead = near.overhead + far.overhead,
            .per_slice = near.per_slice + far.per_slice,
            .busy = std::max(near.busy, far.busy),
            .path = near.path + far.path,
            .widest_slice = far.widest_slice,
            .window = std::max(near.window, far.window),
            .scratch_bytes = near.scratch_bytes + far.scratch_bytes};
}

// More slices fill a pipeline sooner, but each has its price. Take the number that balances the two, or more if the
// links or the bound on scratch ask for it.
Timing best_timing(const Cost& cost) {
    const Timing whole{cost.latency + cost.overhead + cost.path, 0};
    if (cost.row <= cache_line) return whole;
    const double fill = cost.path - cost.busy;
    const auto row = static_cast<double>(cost.row);
    const size_t lines = divide_up(cost.row, cache_line);
    double fewest = std::max(row / cost.widest_slice, cost.scratch_bytes / scratch_budget);
    double best = std::sqrt(fill / cost.per_slice);
    if (cost.window > 0) {
        const double most = std::floor(row / (narrowest_slice * cost.widest_slice));
        if (most < 2 && fewest <= 1) return whole;
        fewest = std::max(fewest, std::min(most, fewest_slices_in_flight));
        best = std::min(best, most);
    }
    const double slices = std::min(std::ceil(std::max({2.0, best, fewest})), static_cast<double>(lines));
    const size_t slice = divide_up(lines, static_cast<size_t>(slices)) * cache_line;
    // While one slice waits for its acknowledgement, the others must fill the window. Each of them needs scratch.
    const double lag =
        std::min({std::ceil(cost.window / static_cast<double>(slice)) + 1, most_slices_in_flight + 1,
                  std::max(2.0, 4 * scratch_budget * slices / std::max(cost.scratch_bytes, 1.0)), slices});
    const Timing sliced{cost.latency + slices * cost.per_slice + cost.busy + fill / slices, slice,
                        static_cast<size_t>(lag)};
    return fewest > 1 || sliced.seconds < whole.seconds ? sliced : whole;
}

}  // namespace comm::algorithms
