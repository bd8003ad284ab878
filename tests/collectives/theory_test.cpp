// Each algorithm takes the rounds, bytes and links that its theory says, at 4,096 ranks.
#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "tests/collectives/job.hpp"
#include "tests/collectives/usage.hpp"

namespace fabric {
namespace {

using enum CallKind;

constexpr int n = 4096;  // 2^12, or 8^4; as 512 hosts of 8, 2^9 x 2^3
constexpr size_t others = n - 1;

struct Theory {
    CallKind collective;
    std::string_view algorithm;
    int radix;  // 2 or 8, where there is a choice
    size_t count;
    size_t rounds;
    size_t sent;  // elements, by the busiest rank
    size_t links;

    [[nodiscard]] Case call() const {
        const comm::LinkCost link = radix == 8 ? dear_rounds : dear_messages;
        return {.collective = collective,
                .algorithm = algorithm,
                .hosts = cluster(n / 8, 8),
                .near = link,
                .far = link,
                .dtype = COMM_INT8,
                .count = count,
                .root = has_root(collective) ? 1234 : 0,
                .conditions = {.seed = 1, .zero_copy = true}};
    }
};

// A circulant graph of radix 2 has links at distances of +-2^k, of which the two at n / 2 are one.
constexpr Theory run_whole[] = {
    {barrier, "dissemination", 2, 0, 12, 0, 23},
    {barrier, "dissemination", 8, 0, 4, 0, 3 * 14 + 7},
    {barrier, "two_level_knomial", 2, 0, 3 + 9 + 3, 0, 3 + 17},
    {allreduce, "exchange", 2, 1, 12, 12, 12},
    {allreduce, "exchange", 8, 1, 4, 28, 28},
    {allreduce, "circulant", 2, n, 24, 2 * others, 23},
    {allreduce, "knomial", 2, 1, 24, 12, 12},
    {allreduce, "tree", 2, 1, 24, 3, 3},
    {allreduce, "two_level", 2, n, 24, 2 * others, 5 + 17},
    {allreduce, "two_level_knomial", 2, 1, 3 + 9 + 3, 9 + 3, 9 + 3},
    {reduce, "direct", 0, 1, 1, 1, others},
    {reduce, "circulant", 2, n, 12 + 1, n, others},
    {reduce, "knomial", 8, 1, 4, 1, 28},
    {reduce, "chain", 0, 1, others, 1, 2},
    {reduce, "tree", 2, 1, 12, 1, 3},
    {reduce, "two_level_knomial", 2, 1, 3 + 9, 1, 3 + 9},
    {reduce, "two_level_chain", 0, 1, 7 + 511, 1, 3},
    {reduce, "two_level_tree", 2, 1, 3 + 9, 1, 2 + 3},
    {broadcast, "direct", 0, 1, 1, others, others},
    {broadcast, "knomial", 2, 1, 12, 12, 12},
    {broadcast, "chain", 0, 1, others, 1, 2},
    {broadcast, "tree", 2, 1, 12, 2, 3},
    {broadcast, "two_level_knomial", 2, 1, 9 + 3, 9 + 3, 9 + 3},
    {broadcast, "two_level_chain", 0, 1, 511 + 7, 2, 3},
    {broadcast, "two_level_tree", 2, 1, 9 + 3, 4, 3 + 2},
    {gather, "direct", 0, 1, 1, 1, others},
    {gather, "knomial", 2, 1, 12, n / 2, 12},
    {scatter, "direct", 0, 1, 1, others, others},
    {scatter, "knomial", 2, 1, 12, others, 12},
    {reduce_scatter, "circulant", 2, 1, 12, others, 23},
    {allgather, "circulant", 2, 1, 12, others, 23},
    {scan, "dissemination", 2, 1, 12, 12, 23},
    {scan, "chain", 0, 1, others, 1, 2},
    {scan, "two_level", 2, 1, 3 + 9 + 3, 1 + 9 + 3, 5 + 17},
    {exscan, "dissemination", 8, 1, 4, 1 + 28, 3 * 14 + 7},
};

// These take a step for each pair of ranks, gigabytes in all. Every rank's part has the same form, so a few are
// planned.
constexpr Theory plan_only[] = {
    {allreduce, "one_shot", 0, 1, 1, others, others},     {allreduce, "direct", 0, n, 2, 2 * others, others},
    {allreduce, "ring", 0, n, 2 * others, 2 * others, 2}, {reduce_scatter, "direct", 0, 1, 1, others, others},
    {reduce_scatter, "ring", 0, 1, others, others, 2},    {reduce_scatter, "two_level", 0, 1, 2, others, 7 + 511},
    {allgather, "direct", 0, 1, 1, others, others},       {allgather, "ring", 0, 1, others, others, 2},
    {allgather, "two_level", 0, 1, 2, others, 7 + 511},   {alltoall, "direct", 0, 1, 1, others, others},
    {alltoall, "bruck", 2, 1, 12, 12 * n / 2, 23},
};

TEST_CASE("4,096 ranks get right results with the rounds, bytes and links of theory" * doctest::test_suite("long")) {
    for (const Theory& theory : run_whole) {
        INFO(theory.call().text());
        Job job(theory.call());
        job.run();
        CHECK(job.algorithm() == theory.algorithm);
        CHECK(job.finished() == n);
        CHECK(job.wrong_results() == "");
        std::set<int> rounds;
        size_t sent = 0;
        size_t links = 0;
        for (const Job::Rank& rank : job.ranks()) {
            rounds.merge(Usage(rank.schedule).rounds);
            sent = std::max<size_t>(sent, rank.outcome.bytes_sent);
            links = std::max(links, static_cast<size_t>(rank.outcome.links));
        }
        CHECK(rounds.size() == theory.rounds);
        CHECK(sent == theory.sent);
        CHECK(links == theory.links);
    }
}

TEST_CASE("the algorithms with a step for each pair of 4,096 ranks are planned as theory says") {
    for (const Theory& theory : plan_only) {
        for (const int rank : {0, 1234, n - 1}) {
            INFO(theory.call().text(), ", rank ", rank);
            const Planned planned(theory.call(), rank);
            const Usage usage(planned.schedule);
            CHECK(planned.plan.algorithm == theory.algorithm);
            CHECK(usage.rounds.size() == theory.rounds);
            CHECK(usage.total_sent() == theory.sent);
            CHECK(usage.sent.size() == theory.links);
        }
    }
}

}  // namespace
}  // namespace fabric
