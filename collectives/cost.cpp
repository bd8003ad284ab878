#include "collectives/cost.hpp"

#include <algorithm>
#include <cmath>

#include "collectives/levels.hpp"

namespace comm::algorithms {
namespace {

// Orders of magnitude, true of any current server.
constexpr double context_switch_seconds = 1.5e-6;
constexpr double copy_step_seconds = 2e-8;

constexpr double scratch_budget = 4 << 20;
constexpr size_t cache_line = 64;

}  // namespace

double Tier::round_latency() const { return link.latency + (crowding > 1 ? crowding * context_switch_seconds : 0); }

Cost Tier::price(const Traffic& traffic, size_t block) const {
    if (traffic.blocks == 0) return {};
    const auto bytes = static_cast<double>(block);
    // Ranks that share a resource take as long as the busiest alone, or as all of them in turn.
    const double turns = std::max(1.0, crowding * traffic.mean / traffic.blocks);
    const double busy = std::max(traffic.blocks, sharers * traffic.mean);
    // A single round needs no pipeline: the links stream it.
    const bool sliced = traffic.rounds > 1 || traffic.scratch > 0;
    const double mean_message = 2 * traffic.blocks * bytes / traffic.messages;
    return {.row = sliced ? block : 0,
            .latency = traffic.rounds * round_latency(),
            .tick = round_latency(),
            .overhead = turns * (traffic.messages * link.overhead + traffic.copies * copy_step_seconds),
            .busy = busy * bytes * link.per_byte,
            .path = std::max(busy, traffic.path) * bytes * link.per_byte,
            .link_slices = mean_message / link.slice,
            .scratch_bytes = traffic.scratch * bytes};
}

Cost overlap(const Cost& near, const Cost& far) {
    return {.latency = near.latency + far.latency,
            .tick = far.tick,
            .overhead = near.overhead + far.overhead,
            .busy = std::max(near.busy, far.busy),
            .path = near.path + far.path,
            .link_slices = far.link_slices,
            .scratch_bytes = near.scratch_bytes + far.scratch_bytes};
}

// With m slices a call takes  latency + (m - 1) tick + m overhead + busy + (path - busy) / m.
// Take the m that makes this least, or more if the links or the bound on scratch ask for it.
Timing best_timing(const Cost& cost) {
    if (cost.row <= cache_line) return {cost.latency + cost.overhead + cost.path, 0};
    const double fill = cost.path - cost.busy;
    const double fastest = std::floor(std::sqrt(fill / (cost.tick + cost.overhead)));
    const double wanted = std::max({1.0, fastest, cost.link_slices, cost.scratch_bytes / scratch_budget});
    const size_t lines = divide_up(cost.row, cache_line);
    const auto count = static_cast<size_t>(std::min(std::ceil(wanted), static_cast<double>(lines)));
    const auto slices = static_cast<double>(count);
    return {cost.latency + (slices - 1) * cost.tick + slices * cost.overhead + cost.busy + fill / slices,
            count == 1 ? 0 : divide_up(lines, count) * cache_line};
}

}  // namespace comm::algorithms
