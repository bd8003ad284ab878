// What the cost model's choices add up to, with the costs of real links.
#include <doctest/doctest.h>

#include "tests/collectives/job.hpp"
#include "tests/collectives/usage.hpp"

namespace fabric {
namespace {

using enum CallKind;
using comm::mib;

std::string_view chosen(const Case& call) { return Planned(call, 0).plan.algorithm; }

// The most bytes that leave any one host.
size_t host_link_load(const Case& call) {
    const comm::Topology topology = call.topology();
    std::vector<size_t> load(static_cast<size_t>(topology.host_count()));
    for (int rank = 0; rank < call.size(); ++rank) {
        const int host = topology.host_of(rank);
        for (const auto& [peer, bytes] : Usage(Planned(call, rank).schedule).sent) {
            if (topology.host_of(peer) != host) load[static_cast<size_t>(host)] += bytes;
        }
    }
    return std::ranges::max(load);
}

size_t scratch_bytes(const Planned& planned) {
    const Usage usage(planned.schedule);
    if (planned.plan.slice == 0 || usage.scratch_end == 0) return usage.scratch_end;
    const size_t row = planned.schedule.row();
    const auto live = static_cast<size_t>(*usage.scratch_rounds.rbegin() - *usage.scratch_rounds.begin()) + 1;
    return comm::divide_up(usage.scratch_end, row) * planned.plan.slice *
           std::min(live * planned.plan.lag, comm::divide_up(row, planned.plan.slice));
}

TEST_CASE("a short allreduce takes one round, and a long one is scattered and gathered") {
    for (const comm::LinkCost link : {shm, rdma, tcp}) {
        for (const int ranks : {2, 3, 4}) {
            Case call{.collective = allreduce, .hosts = cluster(1, ranks), .near = link, .count = 2};
            CHECK(chosen(call) == "one_shot");
            call.count = mib / 4;
            const Planned planned(call, 0);
            CHECK(planned.schedule.row() < mib);
            CHECK(Usage(planned.schedule).total_sent() < 2 * mib);
        }
    }
}

TEST_CASE("a scan reads few slots on a large host, and among hosts takes few rounds or few bytes of the network") {
    for (const CallKind collective : {scan, exscan}) {
        for (const size_t count : {size_t{2}, mib}) {
            const Case one_host{
                .collective = collective, .hosts = cluster(1, 128), .places = packed(128, 64, 8), .count = count};
            const Planned last(one_host, 127);
            size_t slots = 0;
            for (const comm::Step& step : last.schedule.steps())
                slots += last.schedule.segment_step(step).sources.size();
            CHECK(slots <= 16);

            const Case many{
                .collective = collective, .hosts = cluster(16, 32), .places = packed(512, 32, 8), .count = count};
            INFO(many.text(), ": ", chosen(many));
            if (count == 2) CHECK(Usage(Planned(many, 511).schedule).rounds.size() <= 8);
            if (count == mib) CHECK(host_link_load(many) <= (4 + 1) * 4 * mib);  // log 16, and the shift
        }
    }
}

TEST_CASE("a reduction that is not commutative needs no link to every rank, whatever its length and root") {
    for (const CallKind collective : {allreduce, reduce}) {
        for (const size_t count : {size_t{1}, mib}) {
            const Case call{.collective = collective,
                            .hosts = cluster(16, 32),
                            .places = packed(512, 32, 8),
                            .function = {{8, false}},
                            .count = count,
                            .root = collective == reduce ? 77 : 0};
            INFO(call.text(), ": ", chosen(call));
            CHECK(Usage(Planned(call, call.root).schedule).sent.size() <= 32);
        }
    }
}

TEST_CASE("ranks that crowd their cores pass a barrier in one round") {
    const Case call{.hosts = cluster(1, 8), .crowding = 4};
    CHECK(Usage(Planned(call, 0).schedule).rounds.size() == 1);
    for (const int ranks : {8, 32}) {
        const Case shared{.hosts = cluster(1, ranks), .places = packed(ranks, ranks, ranks), .crowding = ranks / 2};
        CHECK(Usage(Planned(shared, 0).schedule).rounds.size() == 1);
    }
}

TEST_CASE("ranks that all share a segment use no link, unless an algorithm on links is asked for") {
    for (Case call : every_algorithm()) {
        if (call.collective >= allgatherv) continue;
        call.hosts = cluster(1, 12);
        call.places = packed(12, 6, 3);
        const bool on_links = !call.algorithm.starts_with("segment") && !call.algorithm.starts_with("two_level");
        for (const size_t count : {size_t{1}, 4 * mib}) {
            call.count = call.collective == barrier ? 0 : count;
            INFO(call.text());
            CHECK(Usage(Planned(call, 0).schedule).sent.empty() == !on_links);
        }
    }
}

TEST_CASE("a name that the collective lacks leaves the choice to the model") {
    CHECK(chosen({.collective = allreduce, .algorithm = "bruck", .hosts = cluster(1, 2), .count = 2}) == "one_shot");
}

TEST_CASE("a long call puts the fewest possible bytes on a host's link, however many ranks the host has") {
    constexpr size_t bytes = 64 * mib;
    const std::vector<int> interleaved{0, 1, 2, 3, 0, 1, 2, 3};
    const std::vector<int> unequal{0, 1, 1, 2, 0, 3, 3, 2, 1, 3, 3};
    for (const auto& hosts : {cluster(4, 1), cluster(4, 2), interleaved, unequal}) {
        for (const comm_dtype_t dtype : {COMM_FLOAT32, COMM_BFLOAT16}) {
            Case call{.collective = allreduce, .hosts = hosts, .far = tcp, .dtype = dtype};
            call.count = bytes / reference::size_of(dtype);
            for (const auto& [crowding, shared] : {std::pair{1, false}, {4, false}, {1, true}, {4, true}}) {
                call.crowding = crowding;
                call.places.resize(shared ? hosts.size() : 0);
                call.collective = allreduce;
                INFO(call.text(), ", crowding ", crowding);
                CHECK(host_link_load(call) == 2 * bytes * 3 / 4);
                call.collective = broadcast;
                CHECK(host_link_load(call) == bytes);
            }
        }
    }
}

TEST_CASE("barriers, broadcasts and allreduces of every size and root together need links that grow as a logarithm") {
    for (const int each : {1, 8}) {
        for (const int doublings : {6, 9, 12}) {
            Case call{.hosts = cluster((1 << doublings) / each, each), .dtype = COMM_FLOAT32};
            const comm::Topology topology = call.topology();
            Usage all(Planned(call, topology, 0).schedule);
            for (call.count = 1; call.count <= 256 * mib; call.count *= 4) {
                call.collective = allreduce;
                all.sent.merge(Usage(Planned(call, topology, 0).schedule).sent);
                call.collective = broadcast;
                for (call.root = 0; call.root < call.size(); call.root += 1 + call.size() / 100) {
                    all.sent.merge(Usage(Planned(call, topology, 0).schedule).sent);
                }
                call.root = 0;
            }
            INFO(call.text());
            CHECK(all.sent.size() <= static_cast<size_t>(12 * doublings));
        }
    }
}

TEST_CASE("scratch memory does not grow with the message") {
    for (Case call : every_algorithm()) {
        if (call.collective == barrier || call.collective >= allgatherv) continue;
        for (const auto& hosts : {cluster(1, 8), cluster(4, 2), cluster(20, 5)}) {
            call.hosts = hosts;
            if (!call.places.empty()) call.places = packed(call.size(), 4, 2);
            for (call.count = 1 << 12; call.count <= size_t{1} << 30; call.count <<= 3) {
                INFO(call.text());
                for (int rank = 0; rank < 8; ++rank) REQUIRE(scratch_bytes(Planned(call, rank)) <= 5 * mib);
            }
        }
    }
}

}  // namespace
}  // namespace fabric
