#include <algorithm>
#include <utility>

#include "tests/conformance/suite.hpp"

namespace conformance {
namespace {

constexpr std::array narrow_types{COMM_FLOAT16, COMM_BFLOAT16, COMM_FLOAT8_E4M3, COMM_FLOAT8_E5M2};
constexpr std::array float_types{COMM_FLOAT16, COMM_BFLOAT16,    COMM_FLOAT32,
                                 COMM_FLOAT64, COMM_FLOAT8_E4M3, COMM_FLOAT8_E5M2};

Call reduction(Suite& suite, Kind kind, size_t bytes, comm_dtype_t dtype, comm_op_t op, Data data) {
    Call call = suite.draw(kind, 0);
    call.count = 1 + bytes / reference::size_of(dtype) / (has_blocks(kind) ? static_cast<size_t>(suite.size) : 1);
    call.dtype = dtype;
    call.op = op;
    call.data = data;
    return call;
}

constexpr std::array reductions_and_scans{Kind::allreduce,       Kind::reduce, Kind::reduce_scatter,
                                          Kind::reduce_scatterv, Kind::scan,   Kind::exscan};

// One for each sort of algorithm.
std::vector<size_t> sizes(const Setup& setup) {
    return setup.by_length<std::vector<size_t>>({40, 3000, 70'000, 1'100'000}, {40, 70'000});
}

TEST_CASE("every reduction is right for every type and operation") {
    run_jobs([](Suite& suite) {
        for (const auto dtype : reference::all_types()) {
            for (const auto op : reference::operations_on(dtype)) {
                const Kind chosen = reductions.at(suite.below(reductions.size()));
                for (const Kind kind : reductions) {
                    if (suite.setup.is_short && kind != chosen) continue;
                    const size_t bytes = suite.below(std::array<size_t, 3>{64, 2000, 100'000}.at(suite.below(3)));
                    const bool any_order = (op == COMM_MIN || op == COMM_MAX) && dtype != COMM_BOOL;
                    suite.check(reduction(suite, kind, bytes, dtype, op, any_order ? Data::awkward : Data::exact));
                }
            }
        }
    });
}

TEST_CASE("logical operations, complex numbers and values with an index are right") {
    run_jobs([](Suite& suite) {
        for (const auto& [dtype, op] : reference::other_reductions()) {
            for (const Kind kind : reductions_and_scans) {
                if ((is_scan(kind) && op == COMM_AVG) || suite.below(suite.setup.by_length(3U, 12U)) != 0) continue;
                const size_t bytes = suite.below(std::array<size_t, 3>{64, 2000, 150'000}.at(suite.below(3)));
                suite.check(reduction(suite, kind, bytes, dtype, op, Data::exact));
            }
        }
    });
}

TEST_CASE("the caller's function reduces elements of any size, in rank order unless it is commutative") {
    if (Setup::from_environment().has_gpu(0)) {
        MESSAGE("skipped: it is for host memory");
        return;
    }
    run_jobs([](Suite& suite) {
        for (const size_t element : suite.setup.by_length<std::vector<size_t>>(
                 {1, 3, 8, 12, 16, 64, 1000, 20'001, 140'000}, {3, 16, 24, 5001})) {
            for (const Kind kind : reductions_and_scans) {
                for (const size_t bytes : {size_t{40}, size_t{3000}, suite.setup.by_length<size_t>(300'000, 70'000)}) {
                    if (suite.below(suite.setup.by_length(3U, 6U)) != 0) continue;
                    Call call = reduction(suite, kind, bytes / element, COMM_UINT8, COMM_SUM, Data::exact);
                    call.function = {element, suite.below(2) == 0};
                    suite.check(call);
                }
            }
        }
    });
}

TEST_CASE("narrow floats are rounded once") {
    run_jobs([](Suite& suite) {
        // Where there are levels, only the canonical order promises it.
        if (suite.setup.has_levels() || suite.size > 16) {
            comm_config_t config = COMM_CONFIG_INIT;
            config.reproducible = "1";
            REQUIRE_OK(comm_split(suite.self.comm, 0, 0, &suite.comm, &config));
        }
        for (const Kind kind : reductions) {
            for (const size_t bytes : sizes(suite.setup)) {
                for (const auto op : {COMM_SUM, COMM_AVG}) {
                    suite.check(reduction(suite, kind, bytes, narrow_types.at(suite.below(4)), op, Data::dense));
                }
            }
        }
        if (suite.comm != suite.self.comm) REQUIRE_OK(comm_destroy(std::exchange(suite.comm, suite.self.comm)));
    });
}

TEST_CASE("an average is right where the sum overflows") {
    run_jobs([](Suite& suite) {
        for (const auto dtype : float_types) {
            for (const size_t bytes : sizes(suite.setup)) {
                const Kind kind = reductions.at(suite.below(reductions.size()));
                suite.check(reduction(suite, kind, bytes, dtype, COMM_AVG, Data::huge));
            }
        }
    });
}

TEST_CASE("every rank gets the same bits, and gets them again") {
    run_jobs([](Suite& suite) {
        for (const auto dtype : float_types) {
            for (const size_t bytes : sizes(suite.setup)) {
                const auto op = std::array{COMM_SUM, COMM_PROD, COMM_AVG}.at(suite.below(3));
                const Call call = reduction(suite, Kind::allreduce, bytes, dtype, op, Data::awkward);
                suite.self.note(describe(call));
                const auto digest_of_result = [&] {
                    const Trial trial(call, suite.comm);
                    REQUIRE_OK(trial.submit());
                    const reference::Bytes result = trial.output();
                    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(result.data()), result.size()});
                };
                const size_t digest = digest_of_result();
                REQUIRE(std::ranges::count(suite.self.allgather(digest), digest) == suite.size);
                REQUIRE(digest_of_result() == digest);
            }
        }
    });
}

TEST_CASE("with COMM_REPRODUCIBLE every reduction has the bits of the canonical order") {
    const Setup setup = Setup::from_environment();
    for (const int size : setup.by_length({2, 3, 4, 5, 6, 7, 8, 9}, setup.sizes)) {
        run_job(setup, size, {{"COMM_REPRODUCIBLE", "1"}}, [](Suite& suite) {
            for (const Kind kind : reductions_and_scans) {
                for (const size_t bytes : sizes(suite.setup)) {
                    const auto op = std::array{COMM_SUM, COMM_PROD, COMM_AVG}.at(suite.below(is_scan(kind) ? 2 : 3));
                    suite.check(reduction(suite, kind, bytes, COMM_FLOAT32, COMM_SUM, Data::awkward));
                    suite.check(reduction(suite, kind, bytes, float_types.at(suite.below(6)), op, Data::awkward));
                }
            }
        });
    }
}

}  // namespace
}  // namespace conformance
