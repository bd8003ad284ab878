// A model of a large host: what each plan would read on 2 sockets, each with 8 cache domains of 8 cores.
//
// A rank reads the line of each slot that it awaits, and the lines of its part if that is not in the slot. Each cache
// domain fetches a line once, and the line crosses sockets if its writer is on the other. A step counts as one slot,
// however it is sliced.
#include <doctest/doctest.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "lib/collective/segment_executor.hpp"
#include "tests/collectives/job.hpp"
#include "tests/collectives/usage.hpp"

namespace fabric::large_host {
namespace {

using enum CallKind;

constexpr size_t line = 64;

struct Reads {
    size_t busiest;   // lines, of one rank
    size_t crossing;  // bytes, of all
};

Case on_large_host(CallKind collective, std::string_view algorithm, size_t bytes, comm_dtype_t dtype = COMM_FLOAT32) {
    return {.collective = collective,
            .algorithm = algorithm,
            .hosts = cluster(1, 128),
            .places = packed(128, 64, 8),
            .dtype = dtype,
            .count = bytes / reference::size_of(dtype),
            .root = has_root(collective) ? 77 : 0};
}

// How many lines lie in at least one of these ranges.
size_t lines_in(const std::set<std::pair<size_t, size_t>>& ranges) {
    size_t lines = 0;
    for (size_t reached = 0; const auto& [first, end] : ranges) {
        lines += std::max(end, reached) - std::max(first, reached);
        reached = std::max(reached, end);
    }
    return lines;
}

Reads reads_of(const Case& call) {
    const comm::Topology topology = call.topology();
    // By step, writer and reading cache domain. Line 0 is the slot, and the frame follows.
    std::map<std::tuple<uint32_t, int, int>, std::set<std::pair<size_t, size_t>>> crossing;
    Reads reads{};
    for (int rank = 0; rank < call.size(); ++rank) {
        const comm::Schedule schedule = Planned(call, topology, rank).schedule;
        const comm::Place here = call.places[static_cast<size_t>(rank)];
        size_t lines = 0;
        for (const comm::Step& step : schedule.steps()) {
            REQUIRE(step.kind == comm::Step::Kind::segment);
            const comm::SegmentStep& shared = schedule.segment_step(step);
            const comm::Chunking chunking(shared.layout, shared.layout.longest, SIZE_MAX);
            for (const comm::SegmentStep::Source& source : shared.sources) {
                if (source.peer == comm::SegmentStep::Source::local) continue;
                std::set<std::pair<size_t, size_t>> ranges{{0, 1}};
                if (!chunking.is_inline() && source.into.bytes > 0) {
                    const size_t start = line + static_cast<size_t>(source.part) * chunking.stride(0);
                    ranges.emplace(start / line, comm::divide_up(start + source.into.bytes, line));
                }
                lines += lines_in(ranges);
                if (call.places[static_cast<size_t>(source.peer)].node != here.node) {
                    crossing[{step.first_operand, source.peer, here.cache}].merge(ranges);
                }
            }
        }
        reads.busiest = std::max(reads.busiest, lines);
    }
    for (const auto& [fetch, ranges] : crossing) reads.crossing += lines_in(ranges) * line;
    return reads;
}

void check(const Case& call, std::string_view algorithm, Reads expected) {
    INFO(call.text());
    CHECK(Planned(call, 0).plan.algorithm == algorithm);
    const Reads reads = reads_of(call);
    CHECK(reads.busiest == expected.busiest);
    CHECK(reads.crossing == expected.crossing);
}

// The figures below are derived from each algorithm's description, with no schedule.

constexpr size_t small = 8;
constexpr size_t large = comm::mib;
constexpr size_t block = large / 128;

// The lines of a slot with one part, and those of a slot and one of its several parts.
constexpr size_t alone(size_t bytes) { return bytes <= 48 ? 1 : 1 + bytes / line; }
constexpr size_t among(size_t bytes) { return 1 + std::max<size_t>(1, bytes / line); }

// In bytes: what the 8 far cache domains fetch of a slot with a part for each rank. Parts of 8 bytes for 8 neighbours
// lie in 2 lines, or in 1 if the writer is the last of its own domain.
constexpr size_t far_parts(size_t bytes, bool last_of_domain) {
    return 8 * line * (1 + (bytes >= line ? 8 * bytes / line : last_of_domain ? 1 : 2));
}

constexpr Reads all_read_all(size_t bytes) { return {127 * alone(bytes), 128 * 8 * alone(bytes) * line}; }
constexpr Reads one_reads_all(size_t bytes) { return {127 * alone(bytes), 64 * alone(bytes) * line}; }
constexpr Reads all_read_one(size_t bytes) { return {alone(bytes), 8 * alone(bytes) * line}; }
constexpr Reads each_reads_its_part(size_t bytes) {
    return {127 * among(bytes), 112 * far_parts(bytes, false) + 16 * far_parts(bytes, true)};
}
constexpr Reads operator+(Reads a, Reads b) { return {a.busiest + b.busiest, a.crossing + b.crossing}; }

// The root reads from 7 cores, 7 domains and a socket. On the way down, the other socket's leader has read as many.
constexpr Reads tree_up(size_t bytes) { return {15 * alone(bytes), alone(bytes) * line}; }
constexpr Reads tree_up_and_down(size_t bytes) { return {15 * alone(bytes), (1 + 8) * alone(bytes) * line}; }

// A piece is a 64th. A rank reads its piece from 63 neighbours and its partner in the other socket, then 63 pieces.
constexpr size_t piece = large / 64;
constexpr Reads by_nodes(size_t crossings) { return {(63 + 1 + 63) * alone(piece), crossings * alone(piece) * line}; }

struct Expected {
    CallKind collective;
    size_t bytes;
    std::string_view algorithm;
    bool chosen;  // by the cost model
    Reads reads;
};

constexpr Expected plans[] = {
    {barrier, 0, "segment", false, all_read_all(0)},
    {barrier, 0, "segment_tree", true, tree_up_and_down(0)},

    {allreduce, small, "segment", false, all_read_all(small)},
    {allreduce, small, "segment_tree", true, tree_up_and_down(small)},
    {allreduce, large, "segment", false, all_read_all(large)},
    {allreduce, large, "segment_tree", false, tree_up_and_down(large)},
    {allreduce, large, "segment_scatter", false, each_reads_its_part(block) + all_read_all(block)},
    {allreduce, large, "segment_nodes", true, by_nodes(128)},

    {reduce, small, "segment", false, one_reads_all(small)},
    {reduce, small, "segment_tree", true, tree_up(small)},
    {reduce, large, "segment", false, one_reads_all(large)},
    {reduce, large, "segment_tree", false, tree_up(large)},
    {reduce, large, "segment_scatter", false, each_reads_its_part(block) + one_reads_all(block)},
    {reduce, large, "segment_nodes", true, by_nodes(64)},

    {broadcast, small, "segment", true, all_read_one(small)},
    {broadcast, large, "segment", true, all_read_one(large)},
    {allgather, small, "segment", true, all_read_all(small)},
    {allgather, block, "segment", true, all_read_all(block)},
    {gather, small, "segment", true, one_reads_all(small)},
    {gather, block, "segment", true, one_reads_all(block)},
    {scatter, small, "segment", true, {among(small), far_parts(small, false)}},
    {scatter, block, "segment", true, {among(block), far_parts(block, false)}},
    {reduce_scatter, small, "segment", true, each_reads_its_part(small)},
    {reduce_scatter, block, "segment", true, each_reads_its_part(block)},
    {alltoall, small, "segment", true, each_reads_its_part(small)},
    {alltoall, block, "segment", true, each_reads_its_part(block)},
};

TEST_CASE("on a large host each plan reads the lines, and moves the bytes between sockets, that its theory says") {
    for (const Expected& plan : plans) {
        check(on_large_host(plan.collective, plan.algorithm, plan.bytes), plan.algorithm, plan.reads);
        if (plan.chosen) check(on_large_host(plan.collective, "", plan.bytes), plan.algorithm, plan.reads);
    }
    for (const Case& call : segment_algorithms()) {
        if (call.collective >= allgatherv || !call.algorithm.starts_with("segment")) continue;
        CHECK(std::ranges::any_of(plans, [&](const Expected& plan) {
            return plan.collective == call.collective && plan.algorithm == call.algorithm;
        }));
    }
}

TEST_CASE("a large host's figures do not depend on how its ranks are numbered") {
    for (const Expected& plan : plans) {
        if (plan.algorithm != "segment_tree" && plan.algorithm != "segment_nodes") continue;
        Case call = on_large_host(plan.collective, plan.algorithm, plan.bytes);
        std::ranges::shuffle(call.places, std::mt19937_64(plan.bytes));
        check(call, plan.algorithm, plan.reads);
    }
}

TEST_CASE("on a large host the arithmetic rules leave fewer plans") {
    // Two roundings allow two levels: the root reads from 7 cores and 15 domains, of which 8 are far.
    check(on_large_host(allreduce, "", small, COMM_BFLOAT16), "segment_tree", {7 + 15, (8 + 8) * line});
    check(on_large_host(allreduce, "", large, COMM_BFLOAT16), "segment_nodes", by_nodes(128));
    Case call = on_large_host(allreduce, "", large);
    call.reproducible = true;
    check(call, "segment_scatter", each_reads_its_part(block) + all_read_all(block));
}

TEST_CASE("a large host's plans give right results, and none of its ranks leaves a barrier before the last enters") {
    for (const Expected& plan : plans) {
        if (plan.algorithm == "segment") continue;
        Case call = on_large_host(plan.collective, plan.algorithm, std::min<size_t>(plan.bytes, 1000), COMM_INT32);
        call.op = COMM_AVG;
        INFO(call.text());
        Job job(call);
        job.run();
        CHECK(job.finished() == 128);
        CHECK(job.wrong_results() == "");
    }
    for (const int absent : {0, 1, 8, 64, 72, 127}) {
        Case call = on_large_host(barrier, "", 0);
        call.conditions.absent = absent;
        Job job(call);
        job.run();
        CHECK(job.finished() == 0);
    }
}

}  // namespace
}  // namespace fabric::large_host
