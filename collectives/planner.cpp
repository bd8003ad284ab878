#include "collectives/planner.hpp"

#include <array>
#include <utility>

#include "collectives/algorithms.hpp"
#include "lib/base/bytes.hpp"
#include "lib/segment/layout.hpp"

namespace comm {
namespace algorithms {
namespace {

using enum CallKind;

template <class... Members>
constexpr unsigned set_of(Members... members) {
    return ((1U << static_cast<unsigned>(members)) | ...);
}

constexpr unsigned halves = set_of(reduce_scatter, reduce_scatterv, allgather, allgatherv);  // of an allreduce
constexpr unsigned personalized = set_of(gather, gatherv, scatter, scatterv, alltoall, alltoallv);
constexpr unsigned rooted = set_of(broadcast, reduce);
constexpr unsigned prefixes = set_of(scan, exscan);

// How an algorithm combines operands, from the most exact to the least.
enum class Order : uint8_t {
    canonical,  // all in one step, by rank
    by_level,   // in one step for each level, which narrow floats allow if the levels are few
    by_hop,     // wherever they meet
};

enum Trait : uint8_t {
    plain = 0,
    has_radix = 1,
    needs_hosts = 2,  // several, and one of them with several ranks
    needs_segment = 4,
    one_host = 8,
    needs_nodes = 16,  // several NUMA nodes
    has_depth = 32,    // on a segment, its first level is a tree of domains
    in_order = 64,     // it joins only neighbouring runs of ranks, if a host's are consecutive and its tree is flat
    needs_copy = 128,  // of its input to run in place, for which a GPU keeps no memory
};

struct Algorithm {
    const char* name;
    unsigned collectives;
    Order order;
    unsigned traits;
    Cost (*cost)(const CallView&, Radix);
    void (*write)(Schedule&, const CallView&, Radix);

    [[nodiscard]] bool runs(CallKind collective) const { return (collectives & set_of(collective)) != 0; }
    [[nodiscard]] bool has(Trait trait) const { return (traits & trait) != 0; }
};

// A collective's first algorithm on links can run any call, a lone rank's too. Of two that cost the same, the earlier
// wins.
// clang-format off
constexpr std::array<Algorithm, 26> table{{
    {"segment",           personalized,                                Order::canonical, needs_segment,
        segment::cost, segment::write},
    {"segment",           ~(personalized | prefixes),                  Order::canonical, needs_segment | one_host,
        segment::cost, segment::write},
    {"segment_scatter",   set_of(allreduce, reduce),                   Order::canonical, needs_segment | one_host,
        segment_scatter::cost, segment_scatter::write},
    {"segment_tree",      set_of(barrier, allreduce, reduce),          Order::by_level,  needs_segment | one_host | has_depth,
        segment_tree::cost, segment_tree::write},
    {"segment_nodes",     set_of(allreduce, reduce),                   Order::by_level,  needs_segment | one_host | needs_nodes,
        segment_nodes::cost, segment_nodes::write},
    {"dissemination",     set_of(barrier),                             Order::canonical, has_radix,
        dissemination::cost, dissemination::write},
    {"one_shot",          set_of(allreduce),                           Order::canonical, plain,
        one_shot::cost, one_shot::write},
    {"direct",            ~(set_of(barrier) | prefixes),               Order::canonical, plain,
        direct::cost, direct::write},
    {"exchange",          set_of(allreduce),                           Order::by_level,  has_radix | in_order,
        exchange::cost, exchange::write},
    {"circulant",         set_of(allreduce, reduce) | halves,          Order::by_level,  has_radix,
        circulant::cost, circulant::write},
    {"ring",              set_of(allreduce) | halves,                  Order::by_hop,    plain,
        ring::cost, ring::write},
    {"knomial",           set_of(allreduce, gather, scatter) | rooted, Order::by_level,  has_radix | in_order,
        knomial::cost, knomial::write},
    {"chain",             rooted,                                      Order::by_hop,    plain,
        tree::cost, tree::write},
    {"tree",              set_of(allreduce) | rooted,                  Order::by_hop,    has_radix,
        tree::cost, tree::write},
    {"bruck",             set_of(alltoall),                            Order::canonical, has_radix | needs_copy,
        bruck::cost, bruck::write},
    {"two_level",         set_of(allreduce),                           Order::by_level,  needs_hosts | has_radix,
        two_level::cost, two_level::write},
    {"two_level",         halves,                                      Order::by_level,  needs_hosts,
        carriers::cost, carriers::write},
    {"two_level_knomial", set_of(barrier, allreduce) | rooted,         Order::by_level,  needs_hosts | has_radix | has_depth | in_order,
        leaders::knomial_cost, leaders::write_knomial},
    {"two_level_chain",   rooted,                                      Order::by_hop,    needs_hosts | has_depth,
        leaders::tree_cost, leaders::write_tree},
    {"two_level_tree",    rooted,                                      Order::by_hop,    needs_hosts | has_radix | has_depth,
        leaders::tree_cost, leaders::write_tree},
    {"segment",           prefixes,                                    Order::canonical, needs_segment | one_host,
        scans::segment_cost, scans::write_segment},
    {"segment_tree",      prefixes,                                    Order::by_level,  needs_segment | one_host | has_radix | in_order,
        scans::segment_cost, scans::write_segment},
    {"direct",            prefixes,                                    Order::canonical, plain,
        scans::dissemination_cost, scans::write_dissemination},
    {"dissemination",     prefixes,                                    Order::by_level,  has_radix | in_order,
        scans::dissemination_cost, scans::write_dissemination},
    {"chain",             prefixes,                                    Order::by_hop,    in_order,
        scans::chain_cost, scans::write_chain},
    {"two_level",         prefixes,                                    Order::by_hop,    needs_hosts | has_radix | in_order,
        scans::two_level_cost, scans::write_two_level},
}};
// clang-format on

bool fits(const Algorithm& algorithm, const CallView& call) {
    const Topology& topology = call.topology;
    if (algorithm.has(needs_hosts)) return call.far.size > 1 && call.near.size > 1;
    if (algorithm.has(needs_segment) && !topology.has_segment()) return false;
    if (algorithm.has(one_host) && call.far.size > 1) return false;
    if (!algorithm.has(needs_nodes)) return true;
    // It rounds twice.
    return topology.domains().widest(Domain::node, Domain::host) > 1 &&
           (!call.shape.narrow || call.size > widest_group);
}

bool keeps_order(const Algorithm& algorithm, const CallView& call) {
    if (algorithm.order == Order::canonical) return true;
    if (!algorithm.has(in_order)) return false;
    return !algorithm.has(needs_hosts) || (call.topology.has_consecutive_hosts() && call.shape.root == 0);
}

bool mixes_levels(const Algorithm& algorithm, const CallView& call) {
    return reduces(call.collective) && call.far.size > 1 && call.near.size > 1 && !algorithm.has(needs_hosts);
}

bool is_allowed(const Algorithm& algorithm, const CallView& call, const Policy& policy) {
    if (!algorithm.runs(call.shape.collective) || !fits(algorithm, call)) return false;
    if (algorithm.has(needs_copy) && policy.gpus != Gpus::none) return false;
    // Where one segment serves all ranks, links are made only for an algorithm that is asked for.
    const bool needless = call.topology.has_segment() && call.far.size == 1 && !algorithm.has(needs_segment);
    if (needless && policy.algorithm != algorithm.name) return false;
    if (!reduces(call.collective)) return true;
    if ((call.shape.ordered || is_scan(call.collective)) && !keeps_order(algorithm, call)) return false;
    if (policy.reproducible) return algorithm.order == Order::canonical;
    return !call.shape.narrow || algorithm.order != Order::by_hop;
}

// Visits the least radix for each number of levels. Narrow floats allow only the fewest levels. Otherwise the radix is
// held low wherever the number of links would grow with it: among many ranks, and for the barrier, which init links.
template <class Visit>
void for_each_radix(const CallView& call, int size, Visit visit) {
    constexpr int frugal_radix = 8;
    const bool wide = call.shape.narrow || (size <= widest_group && call.collective != barrier);
    int allowed = levels(size, call.shape.narrow ? widest_group : 2);
    for (int radix = 2; radix <= (wide ? widest_group : frugal_radix) && allowed > 0; ++radix) {
        if (const int count = levels(size, radix); count <= allowed) {
            visit(radix);
            allowed = count - 1;
        }
    }
}

// Visits the choices for the ranks of a host.
template <class Visit>
void for_each_near(const Algorithm& algorithm, const CallView& call, Visit visit) {
    if (!call.topology.has_segment() || is_scan(call.collective))
        return algorithm.has(has_radix) ? for_each_radix(call, call.near.size, visit) : visit(1);
    const int deepest = !algorithm.has(has_depth) || call.shape.ordered ? 1
                        : call.shape.narrow                             ? levels(call.near.size, widest_group)
                                                                        : Domains::deepest;
    for (int depth = 1; depth <= deepest; ++depth) visit(depth);
}

template <class Visit>
void for_each_variant(const Algorithm& algorithm, const CallView& call, Visit visit) {
    if (!algorithm.has(needs_hosts) && !algorithm.has(needs_segment)) {
        if (!algorithm.has(has_radix)) return visit(Radix{});
        return for_each_radix(call, call.size, [&](int radix) { visit(Radix{.near = radix}); });
    }
    for_each_near(algorithm, call, [&](int near) {
        if (!algorithm.has(has_radix) || algorithm.has(one_host)) return visit(Radix{.near = near});
        for_each_radix(call, call.far.size, [&](int far) { visit(Radix{near, far}); });
    });
}

struct Choice {
    const Algorithm* algorithm = nullptr;
    Radix radix;
    size_t row = 0;
    Timing timing{};
};

// Comes before time in the choice.
enum class Standing : uint8_t { asked_for, ordinary, last_resort, none };

// Both have the links at distances of 2^k, or nearly those.
Choice with_fewest_links(const CallView& call) {
    const std::string_view name = call.collective == barrier ? "dissemination" : "circulant";
    return {.algorithm = &*std::ranges::find(table, name, &Algorithm::name), .radix = {.near = 2}};
}

Choice choose(const CallView& call, const Policy& policy) {
    if (policy.fewest_links) return with_fewest_links(call);
    // Any later algorithm takes two rounds or is no better than the first, so a short call need look no further.
    const double unbeatable = call.topology.has_segment() && call.far.size == 1
                                  ? 2 * call.segment().round_latency()
                                  : call.flat.round_latency() + call.near.round_latency() + 2 * call.flat.link.overhead;
    Choice choice;
    std::pair best{Standing::none, 0.0};
    for (const Algorithm& algorithm : table) {
        if (!is_allowed(algorithm, call, policy)) continue;
        const bool asked_for = !policy.algorithm.empty() && policy.algorithm == algorithm.name;
        for_each_variant(algorithm, call, [&](Radix radix) {
            const Cost cost = algorithm.cost(call, radix);
            const Timing timing = best_timing(cost);
            // Such a step would bring the data of neighbouring GPUs through host memory.
            const bool stages = policy.gpus == Gpus::sharing && mixes_levels(algorithm, call);
            const Standing unasked = cost.last_resort || stages ? Standing::last_resort : Standing::ordinary;
            if (const std::pair score{asked_for ? Standing::asked_for : unasked, timing.seconds}; score < best) {
                best = score;
                choice = {&algorithm, radix, cost.row, timing};
            }
        });
        if (call.size == 1 || (policy.algorithm.empty() && best < std::pair{Standing::ordinary, unbeatable})) break;
    }
    return choice;
}

// A slot that outgrows a frame is cut at cache lines, which would split elements of some sizes. No slot has more parts
// than there are ranks, and each part is padded to lines twice at most.
bool segment_would_split_elements(const CallView& call) {
    if (!call.topology.has_segment() || cache_line % call.shape.element == 0) return false;
    const size_t frame = comm::segment::frame_bytes_for(static_cast<size_t>(call.topology.smallest_host()));
    return static_cast<size_t>(call.size) * (call.bytes + 2 * cache_line) > frame;
}

}  // namespace
}  // namespace algorithms

Plan plan(const Shape& shape, const Topology& topology, const Policy& policy, Schedule& schedule) {
    const algorithms::CallView call(shape, topology);
    if (algorithms::segment_would_split_elements(call))
        return plan(shape, topology.without_segment(), policy, schedule);
    const auto choice = algorithms::choose(call, policy);
    schedule.set_row(choice.row);
    choice.algorithm->write(schedule, call, choice.radix);
    return {choice.algorithm->name, round_up(choice.timing.slice, shape.element), choice.timing.lag,
            call.flat.link.window > 0 || call.near.link.window > 0, algorithms::mixes_levels(*choice.algorithm, call)};
}

std::vector<std::string_view> algorithm_names(CallKind collective) {
    std::vector<std::string_view> names;
    for (const auto& algorithm : algorithms::table) {
        if (algorithm.runs(collective)) names.emplace_back(algorithm.name);
    }
    return names;
}

}  // namespace comm
