// Every algorithm gives what the reference gives, on the in-memory fabric.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "collectives/cost.hpp"
#include "tests/collectives/job.hpp"

namespace fabric {
namespace {

Job run_to_the_end(const Case& call) {
    Job job(call);
    job.run();
    REQUIRE(job.finished() == call.size());
    return job;
}

// With a stride, the algorithms take the numbers of ranks in turns.
void check_every_algorithm(int fewest, int most, uint64_t seeds, int stride = 1) {
    for (int turn = 0; const Case& base : every_algorithm()) {
        for (int ranks = fewest + turn++ % stride; ranks <= most; ranks += stride) {
            for (uint64_t seed = 0; seed < seeds; ++seed) {
                Case call = vary(base, ranks, seed * 1000 + static_cast<uint64_t>(ranks));
                call.op = (call.conditions.seed + seed) % 2 == 0 || is_scan(call.collective) ? COMM_SUM : COMM_AVG;
                INFO(call.text());
                const Job job = run_to_the_end(call);
                if (ranks > 2) REQUIRE(job.algorithm() == call.algorithm);
                REQUIRE(job.wrong_results() == "");
            }
        }
    }
}

// Visits every algorithm that reduces, with `dtype`, for some numbers of ranks on either side of a level's width.
template <class Visit>
void for_each_reduction(comm_dtype_t dtype, Visit visit) {
    for (Case base : every_algorithm()) {
        if (!reduces(base.collective)) continue;
        base.dtype = dtype;
        for (const int ranks : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 32, 33, 41}) {
            Case call = vary(base, ranks, static_cast<uint64_t>(ranks));
            call.count = std::max<size_t>(call.count, 3);
            INFO(call.text());
            visit(call);
        }
    }
}

// In place of arithmetic on 16-bit elements: each result is one more than the greatest of its operands.
void count_roundings(std::byte* out, std::span<const std::byte* const> operands, size_t count,
                     comm::Division /*division*/) {
    for (size_t offset = 0; offset < 2 * count; offset += 2) {
        uint16_t most = 0;
        for (const std::byte* operand : operands) most = std::max(most, comm::load<uint16_t>({operand + offset, 2}));
        ++most;
        std::memcpy(out + offset, &most, 2);
    }
}

template <class Visit>
void for_each_result(const Job& job, comm_dtype_t dtype, Visit visit) {
    for (const Job::Rank& rank : job.ranks()) {
        const size_t count = rank.output.size() / reference::size_of(dtype);
        for (size_t index = 0; index < count; ++index) visit(reference::element(dtype, rank.output, index));
    }
}

TEST_CASE("every algorithm is right for 1 to 12 ranks") { check_every_algorithm(1, 12, 8); }

TEST_CASE("every algorithm is right for one in 19 of the sizes from 13 to 130" * doctest::test_suite("long")) {
    check_every_algorithm(13, 130, 1, 19);
}

TEST_CASE("every algorithm is right for 13 to 130 ranks" * doctest::test_suite("soak")) {
    check_every_algorithm(13, 130, 1);
}

TEST_CASE("every algorithm is right with the slices that the plan chooses") {
    for (const Case& base : every_algorithm()) {
        Case call = vary(base, 7, 1);
        call.count = call.collective == CallKind::barrier ? 0 : 2501;
        call.slice = 0;
        call.near.slice = call.far.slice = 256;
        call.conditions.capacity = 1000;
        if (call.algorithm.starts_with("segment_")) {
            call.crowding = 1;
            call.count *= static_cast<size_t>(comm::algorithms::segment_slice) / 4096;
        }
        INFO(call.text());
        const Job job = run_to_the_end(call);
        CHECK((job.ranks()[0].plan.slice > 0) == (job.ranks()[0].schedule.row() > 0));
        CHECK(job.wrong_results() == "");
    }
}

TEST_CASE("every algorithm is right on a segment with blocks that take several frames or are read where they lie") {
    for (Case base : segment_algorithms()) {
        base.dtype = COMM_INT64;
        for (const int ranks : {2, 3, 4, 6}) {
            for (uint64_t seed = 0; seed < 3; ++seed) {
                const Case call = vary_long(base, ranks, seed * 1000 + static_cast<uint64_t>(ranks));
                INFO(call.text());
                REQUIRE(run_to_the_end(call).wrong_results() == "");
            }
        }
    }
}

TEST_CASE("a block is copied into the segment once however many read it, and not at all from the pool") {
    for (const int ranks : {2, 3, 8}) {
        for (const CallKind collective : {CallKind::broadcast, CallKind::allgather}) {
            Case call{
                .collective = collective, .hosts = cluster(1, ranks), .places = packed(ranks, 4, 2), .count = 10000};
            // A rank either writes each block or reads it.
            const size_t blocks = collective == CallKind::broadcast ? 1 : call.hosts.size();
            for (const bool in_pool : {false, true}) {
                call.in_pool = in_pool ? UINT64_MAX : 0;
                INFO(call.text(), ", in the pool ", in_pool);
                const Job job = run_to_the_end(call);
                for (const Job::Rank& rank : job.ranks()) {
                    CHECK(rank.outcome.bytes_copied == (in_pool ? 0 : blocks * 4 * call.count));
                    CHECK(rank.outcome.links == 0);
                }
            }
        }
    }
}

TEST_CASE("a rank that gives up while its buffers are being read is blamed, and no rank finishes with a wrong result") {
    int blames = 0;
    for (Case base : segment_algorithms()) {
        base.dtype = COMM_INT64;
        for (int turns = 1; turns <= 3 && base.algorithm.starts_with("segment"); ++turns) {
            Case call = vary_long(base, 3, static_cast<uint64_t>(turns));
            call.hosts = cluster(1, 3);
            call.in_pool = turns == 2 ? 0 : UINT64_MAX;
            call.kernel_copies = UINT64_MAX;
            call.conditions.quitter = call.root;
            call.conditions.quit_after = turns;
            INFO(call.text());
            Job job(call);
            job.run();
            CHECK(job.wrong_results() == "");
            for (const Job::Rank& rank : job.ranks()) {
                if (rank.outcome.blamed < 0) continue;
                CHECK(rank.outcome.blamed == call.root);
                ++blames;
            }
        }
    }
    CHECK(blames > 0);
}

TEST_CASE("the caller's function gets whole elements, and in rank order if it asks, whichever algorithm is asked for") {
    std::set<std::string_view> in_order;
    for (Case base : every_algorithm()) {
        if (!reduces(base.collective)) continue;
        for (uint64_t seed = 0; const size_t element : {2U, 3U, 16U, 24U, 200U}) {
            for (const bool commutative : {false, true}) {
                base.function = {element, commutative};
                ++seed;
                const Case call = vary(base, 2 + static_cast<int>(seed * 7 % 19), seed);
                INFO(call.text());
                const Job job = run_to_the_end(call);
                REQUIRE(job.wrong_results() == "");
                if (!commutative) in_order.insert(job.algorithm());
            }
        }
    }
    CHECK(in_order == std::set<std::string_view>{"chain", "direct", "dissemination", "exchange", "knomial", "one_shot",
                                                 "segment", "segment_scatter", "segment_tree", "two_level",
                                                 "two_level_knomial"});
}

TEST_CASE("no element is split by a frame of the segment, or by the slices that the plan chooses") {
    for (Case base : segment_algorithms()) {
        if (!reduces(base.collective)) continue;
        for (const size_t element : {16U, 24U, 20'001U}) {
            base.function = {element, true};
            Case call = vary_long(base, 3, element);
            call.slice = 0;
            INFO(call.text());
            REQUIRE(run_to_the_end(call).wrong_results() == "");
        }
    }
}

TEST_CASE("every rank gets the same bits from an allreduce of floats") {
    for_each_reduction(COMM_FLOAT32, [](const Case& call) {
        if (call.collective != CallKind::allreduce) return;
        const Job job = run_to_the_end(call);
        for (const Job::Rank& rank : job.ranks()) REQUIRE((rank.output == job.ranks()[0].output));
    });
}

TEST_CASE("a reproducible reduction has the canonical order, whichever algorithm is asked for") {
    for (const comm_dtype_t dtype : {COMM_FLOAT32, COMM_BFLOAT16}) {
        for_each_reduction(dtype, [](Case call) {
            call.reproducible = true;
            REQUIRE(run_to_the_end(call).wrong_results() == "");
        });
    }
}

TEST_CASE("narrow floats are rounded once for each level, whichever algorithm is asked for") {
    for_each_reduction(COMM_BFLOAT16, [](Case call) {
        const auto levels = [](int ranks) { return (ranks > 1 ? 1U : 0U) + (ranks > 32 ? 1U : 0U); };
        for (const auto& hosts : {call.hosts, cluster(1, call.size()), cluster(call.size(), 1)}) {
            call.hosts = hosts;
            const comm::Topology topology = call.topology();
            Job job(call);
            job.fill_inputs(0);
            job.run(count_roundings);
            REQUIRE(job.finished() == call.size());
            uint64_t most = 0;
            for_each_result(job, call.dtype, [&](uint64_t roundings) { most = std::max(most, roundings); });
            REQUIRE(most <= std::max(1U, levels(topology.largest_host()) + levels(topology.host_count())));
        }
    });
}

TEST_CASE("an average of narrow floats does not overflow on the way") {
    for_each_reduction(COMM_FLOAT16, [](Case call) {
        if (is_scan(call.collective)) return;
        const uint64_t large = reference::encode(COMM_FLOAT16, 32768);
        call.op = COMM_AVG;
        Job job(call);
        job.fill_inputs(large);
        job.run();
        for_each_result(job, call.dtype, [&](uint64_t average) { REQUIRE(average == large); });
    });
}

TEST_CASE("where every rank hears from every other, none finishes without the last, even with a count of zero") {
    for (const Case& base : every_algorithm()) {
        if (!hears_from_all(base.collective)) continue;
        for (const int ranks : {2, 3, 6, 11, 19}) {
            Case call = vary(base, ranks, static_cast<uint64_t>(ranks));
            call.count = 0;
            for (call.conditions.absent = 0; call.conditions.absent < ranks; ++call.conditions.absent) {
                INFO(call.text(), ", without rank ", call.conditions.absent);
                Job job(call);
                job.run();
                REQUIRE(job.finished() == 0);
            }
        }
    }
}

TEST_CASE("a link that fails is blamed by a rank at its end, and no rank finishes with a wrong result") {
    for (const Case& base : every_algorithm()) {
        for (int64_t deliveries = 0; deliveries < 6; ++deliveries) {
            Case call = vary(base, 7, static_cast<uint64_t>(deliveries));
            call.conditions.cut_after = deliveries;
            INFO(call.text());
            Job job(call);
            job.run();
            // With a segment, a call may need fewer deliveries than that.
            if (std::ranges::none_of(job.ranks(), &Outcome::cut, &Job::Rank::outcome)) {
                REQUIRE((!call.places.empty() && job.finished() == call.size()));
                continue;
            }
            std::vector<std::pair<int, int>> blamed;
            for (const Job::Rank& rank : job.ranks()) {
                if (rank.outcome.blamed >= 0)
                    blamed.emplace_back(std::minmax({rank.schedule.rank(), rank.outcome.blamed}));
            }
            REQUIRE(!blamed.empty());
            CHECK((blamed.front() == blamed.back()));
            CHECK(job.wrong_results() == "");
        }
    }
}

}  // namespace
}  // namespace fabric
