#include "lib/topology/domains.hpp"

#include <doctest/doctest.h>

#include <algorithm>

namespace comm::test {
namespace {

using enum Domain;
using Groups = std::vector<std::vector<int>>;

Groups groups_within(const Domains& domains, Domain lower, Domain upper, int of) {
    Groups groups;
    domains.for_each_within(lower, upper, of, [&](auto ranks) { groups.emplace_back(ranks.begin(), ranks.end()); });
    return groups;
}

TEST_CASE("without places there are no domains") { CHECK(Domains(std::vector{0, 0, 1}, {}).empty()); }

TEST_CASE("ranks are grouped by host, node and cache, however they are numbered") {
    const std::vector hosts{0, 1, 0, 0, 1, 0, 0, 0};
    const std::vector<Place> places{{1, 2}, {1, 2}, {0, 0}, {1, 3}, {1, 2}, {1, 2}, {0, 0}, {1, 2}};
    const Domains domains(hosts, places);
    CHECK(groups_within(domains, node, host, 3) == Groups{{2, 6}, {0, 5, 7, 3}});
    CHECK(groups_within(domains, cache, host, 6) == Groups{{2, 6}, {0, 5, 7}, {3}});
    CHECK(groups_within(domains, cache, node, 3) == Groups{{0, 5, 7}, {3}});
    CHECK(groups_within(domains, rank, host, 4) == Groups{{1}, {4}});

    CHECK(domains.share(cache, 0, 7));
    CHECK_FALSE(domains.share(cache, 0, 3));
    CHECK(domains.share(node, 0, 3));
    CHECK_FALSE(domains.share(cache, 0, 1));  // the same numbers on another host

    CHECK(domains.widest(rank, cache) == 3);
    CHECK(domains.widest(rank, node) == 4);
    CHECK(domains.widest(rank, host) == 6);
    CHECK(domains.widest(cache, node) == 2);
    CHECK(domains.widest(cache, host) == 3);
    CHECK(domains.widest(node, host) == 2);
    CHECK(domains.smallest_node() == 2);
}

TEST_CASE("a cache that spans two nodes counts as two, and ranks that are not bound form domains of their own") {
    const std::vector<Place> places{{0, 0}, {1, 0}, {}, {0, 0}, {1, Place::anywhere}, {}};
    const Domains domains(std::vector(6, 0), places);
    CHECK(groups_within(domains, node, host, 0) == Groups{{2, 5}, {0, 3}, {4, 1}});
    CHECK(groups_within(domains, cache, host, 0) == Groups{{2, 5}, {0, 3}, {4}, {1}});
}

TEST_CASE("a cache domain of more than 16 ranks is cut into the fewest parts, of nearly one size") {
    for (size_t ranks = 1; ranks <= 130; ++ranks) {
        CAPTURE(ranks);
        const Domains domains(std::vector(ranks, 0), std::vector<Place>(ranks));
        const Groups groups = groups_within(domains, cache, host, 0);
        REQUIRE(groups.size() == (ranks + 15) / 16);
        int next = 0;
        for (const std::vector<int>& group : groups) {
            CHECK((group.size() == ranks / groups.size() || group.size() == (ranks - 1) / groups.size() + 1));
            CHECK(std::ranges::all_of(group, [&](int member) { return member == next++; }));
        }
        CHECK(domains.widest(node, host) == 1);
    }
}

}  // namespace
}  // namespace comm::test
