#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "collectives/planner.hpp"
#include "tests/conformance/suite.hpp"

namespace conformance {
namespace {

// Frames, slices and algorithms change at powers of two, or at those less a header.
std::set<size_t> boundaries(size_t most) {
    std::set<size_t> sizes{0, 24, 40, 48, 56, 96, 112};
    for (size_t power = 1; power <= most; power *= 2) {
        sizes.insert(power);
        if (power >= 4096 && power <= 65536) sizes.insert({power - 64, power - 16, power / 4 * 3});
    }
    return sizes;
}

// Such an algorithm needs several hosts, one of them with several ranks.
bool has_two_levels(std::string_view algorithm) { return algorithm.starts_with("two_level"); }
bool has_two_levels(const Setup& setup, int size) { return setup.placement == Setup::Placement::hosts && size > 2; }

// With several hosts, only the collectives that have a block for each pair have an algorithm named after the segment.
// `segment_nodes` needs NUMA nodes, which only the fabric can make up.
bool can_run(std::string_view algorithm, Kind kind, const Setup& setup, int size) {
    if (is_scan(kind) && has_two_levels(algorithm))
        return size <= 4;  // beyond which a host's ranks are not consecutive
    if (algorithm == "bruck") return !setup.has_gpu(0);
    if (!algorithm.starts_with("segment")) return true;
    if (algorithm == "segment_nodes" || setup.has_gpu(0) || setup.transport_between(0, 1) != "shm") return false;
    return !has_two_levels(setup, size) || kind == Kind::gather || kind == Kind::scatter || kind == Kind::alltoall ||
           (kind >= Kind::alltoallv && kind <= Kind::scatterv);
}

// Each algorithm that a job of this size can run, with the collectives that have it.
std::map<std::string, std::vector<Kind>> algorithms(const Setup& setup, int size) {
    std::map<std::string, std::vector<Kind>> all;
    for (const Kind kind : all_kinds()) {
        if (kind == Kind::shift) continue;
        for (const auto name : comm::algorithm_names(static_cast<comm::CallKind>(kind))) {
            if (can_run(name, kind, setup, size)) all[std::string(name)].push_back(kind);
        }
    }
    return all;
}

// A forced algorithm need not be taken for narrow floats.
Call on_wide_type(Call call) {
    call.count = call.count * reference::size_of(call.dtype) / 4;
    call.dtype = reference::is_float(call.dtype) ? COMM_FLOAT32 : COMM_INT32;
    return call;
}

TEST_CASE("every call is right for every root, in and out of place, in every kind of memory") {
    run_jobs([](Suite& suite) {
        for (const Kind kind : all_kinds()) {
            for (int root = 0; root < suite.size; root += suite.setup.by_length(1, 1 + suite.size / 4)) {
                for (size_t variant = 0; variant < suite.setup.by_length(2 * suite.setup.memories.size(), size_t{2});
                     ++variant) {
                    const size_t large = 200'000 / static_cast<size_t>(suite.size);
                    Call call = suite.draw(kind, 1 + suite.below(suite.below(2) == 0 ? 100 : large));
                    call.root = root;
                    call.in_place = variant % 2 == 1;
                    if (!suite.setup.is_short) call.memories = suite.setup.memories[variant / 2];
                    suite.check(call);
                }
            }
        }
    });
}

TEST_CASE("every call is right at each boundary of size, and one element to either side") {
    run_jobs([](Suite& suite) {
        const auto ranks = static_cast<size_t>(suite.size);
        const auto most = suite.setup.by_length<size_t>(ranks <= 3 ? 4 << 20 : 2 << 20, 512 << 10);
        for (const Kind kind : all_kinds()) {
            if (kind == Kind::barrier) continue;
            for (const size_t bytes : boundaries(has_blocks(kind) ? most / ranks : most)) {
                for (size_t side = 0; side < 3; ++side) {
                    if (suite.setup.is_short && suite.below(5) != 0) continue;
                    Call call = suite.draw(kind, bytes);
                    if (call.count + side == 0) continue;
                    call.count = call.count + side - 1;
                    suite.check(call);
                }
            }
        }
    });
}

TEST_CASE("every algorithm is right when it is forced") {
    const Setup setup = Setup::from_environment();
    for (const int size : setup.sizes) {
        if (size == 1 || (setup.is_short && size != setup.sizes.back())) continue;
        for (const auto& algorithm : algorithms(setup, size)) {
            INFO("COMM_ALGORITHM=", algorithm.first);
            if (has_two_levels(algorithm.first) && !has_two_levels(setup, size)) continue;
            run_job(setup, size, {{"COMM_ALGORITHM", algorithm.first}}, [&](Suite& suite) {
                for (const Kind kind : algorithm.second) {
                    const size_t large = setup.by_length<size_t>(1'300'000, 300'000) /
                                         (has_blocks(kind) ? static_cast<size_t>(size) : 1);
                    for (const size_t bytes : {size_t{0}, size_t{4}, size_t{52}, size_t{5000}, large}) {
                        if (!setup.is_short) suite.check(suite.draw(kind, bytes));
                        suite.check(on_wide_type(suite.draw(kind, bytes)));
                    }
                    CHECK_MESSAGE(comm_get_algorithm(suite.comm) == algorithm.first, describe({.kind = kind}));
                }
            });
        }
    }
}

Call large_call(const Setup& setup, Kind kind, size_t bytes, int size, size_t turn) {
    return {.kind = kind,
            .count = bytes / sizeof(float),
            .dtype = COMM_FLOAT32,
            .root = size - 1,
            .in_place = true,
            .memories = setup.memories[turn % setup.memories.size()]};
}

TEST_CASE("every algorithm of allreduce and broadcast moves a large buffer") {
    const Setup setup = Setup::from_environment();
    const int size = std::min(3, std::ranges::max(setup.sizes));
    size_t turn = 0;
    for (const auto& algorithm : algorithms(setup, size)) {
        INFO("COMM_ALGORITHM=", algorithm.first);
        if (has_two_levels(algorithm.first) != has_two_levels(setup, size)) continue;
        for (const Kind kind : algorithm.second) {
            if (kind != Kind::allreduce && kind != Kind::broadcast) continue;
            const Call call = large_call(setup, kind, setup.is_soak ? 256 << 20 : 8 << 20, size, turn++);
            run_job(setup, size, {{"COMM_ALGORITHM", algorithm.first}}, [&](Suite& suite) { suite.check(call); });
        }
    }
}

TEST_CASE("an allreduce and a broadcast move 256 MiB") {
    const Setup setup = Setup::from_environment();
    if (setup.is_short) return;
    run_job(setup, std::min(3, std::ranges::max(setup.sizes)), {}, [&](Suite& suite) {
        suite.check(large_call(setup, Kind::allreduce, 256 << 20, suite.size, 0));
        suite.check(large_call(setup, Kind::broadcast, 256 << 20, suite.size, 1));
    });
}

TEST_CASE("no rank leaves a barrier before the last has entered it") {
    using Clock = std::chrono::steady_clock;
    run_jobs([](Suite& suite) {
        for (int late = 0; late < suite.size; late += 1 + suite.size / 9) {
            if (suite.rank == late) std::this_thread::sleep_for(std::chrono::milliseconds(5));
            const auto entered = Clock::now();
            REQUIRE_OK(comm_barrier(suite.comm));
            const auto left = Clock::now();
            CHECK(left >= std::ranges::max(suite.self.allgather(entered)));
        }
    });
}

TEST_CASE("the suite finds fault with a call that was never made") {
    const Setup setup = Setup::from_environment();
    run_job(setup, 2, {}, [](Suite& suite) {
        for (const Kind kind : all_kinds()) {
            if (kind == Kind::barrier) continue;
            bool faulted = false;
            for (uint64_t seed = 0; seed < 8; ++seed) {  // some make every uneven count zero
                faulted |=
                    !Trial({.kind = kind, .count = 100, .root = suite.rank, .seed = seed}, suite.comm).faults().empty();
            }
            CHECK_MESSAGE(faulted == (kind != Kind::exscan || suite.rank > 0), describe({.kind = kind}));
        }
    });
}

}  // namespace
}  // namespace conformance
