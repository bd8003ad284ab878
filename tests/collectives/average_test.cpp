// An average of finite floats is finite by every algorithm, and guarding against overflow changes no other result.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "tests/collectives/job.hpp"

namespace fabric {
namespace {

// Each rank fills its input with one element. Returns all the elements that the ranks get.
std::vector<uint64_t> results(Case call, comm_op_t op, const std::vector<uint64_t>& by_rank) {
    const size_t element = reference::size_of(call.dtype);
    call.op = op;
    Job job(call);
    for (size_t rank = 0; rank < by_rank.size(); ++rank) {
        reference::Bytes& input = job.input(rank);
        for (size_t i = 0; i < input.size() / element; ++i) reference::set_element(call.dtype, input, i, by_rank[rank]);
    }
    job.run();
    REQUIRE(job.finished() == call.size());
    std::vector<uint64_t> all;
    for (const Job::Rank& rank : job.ranks()) {
        for (size_t i = 0; i < rank.output.size() / element; ++i) {
            all.push_back(reference::element(call.dtype, rank.output, i));
        }
        if (call.collective == CallKind::allreduce) REQUIRE((rank.output == job.ranks()[0].output));
    }
    return all;
}

template <class Visit>
void for_each_reduction(std::initializer_list<comm_dtype_t> types, std::initializer_list<int> sizes, Visit visit) {
    for (Case base : every_algorithm()) {
        if (!reduces(base.collective) || is_scan(base.collective)) continue;
        for (const comm_dtype_t dtype : types) {
            base.dtype = dtype;
            for (const int ranks : sizes) {
                Case call = vary(base, ranks, 100 * static_cast<uint64_t>(ranks) + dtype);
                call.count = call.collective == CallKind::allreduce || call.collective == CallKind::reduce ? 19 : 2;
                call.slice = 0;
                call.conditions.capacity = 4096;
                INFO(call.text());
                std::mt19937_64 random(call.conditions.seed);
                visit(call, random);
            }
        }
    }
}

uint64_t sign_of(comm_dtype_t dtype) { return uint64_t{1} << (8 * reference::size_of(dtype) - 1); }

void check_huge_averages(std::initializer_list<int> sizes) {
    const auto types = {COMM_FLOAT16, COMM_BFLOAT16, COMM_FLOAT32, COMM_FLOAT64, COMM_FLOAT8_E4M3, COMM_FLOAT8_E5M2};
    for_each_reduction(types, sizes, [](const Case& call, std::mt19937_64& random) {
        const uint64_t largest = reference::largest(call.dtype);
        const double last_place = reference::decode(call.dtype, largest) - reference::decode(call.dtype, largest - 1);
        const auto binade = static_cast<uint64_t>(reference::decode(call.dtype, largest) / last_place / 2);
        // Half a place for each of up to three levels. In the wide types a place is worth up to 16 after an overflow.
        const double places = reference::size_of(call.dtype) < 4 ? 1.5 : 16 + 2 * call.size();
        for (const bool mixed : {false, true}) {
            std::vector<uint64_t> inputs(call.hosts.size(), largest | (random() & sign_of(call.dtype)));
            double exact = 0;  // in last places
            for (uint64_t& bits : inputs) {
                if (mixed) bits = (largest - random() % binade) | (random() % 4 == 0 ? sign_of(call.dtype) : 0);
                exact += reference::decode(call.dtype, bits) / last_place;
            }
            double worst = 0;
            for (const uint64_t bits : results(call, COMM_AVG, inputs)) {
                const double error = std::abs(reference::decode(call.dtype, bits) / last_place - exact / call.size());
                worst = std::max(worst, std::isfinite(error) ? error : HUGE_VAL);
            }
            REQUIRE(worst <= places);
        }
    });
}

TEST_CASE("an average of the largest floats is finite and right") { check_huge_averages({2, 3, 5, 8, 13}); }

TEST_CASE("an average of the largest floats is finite and right among many ranks" * doctest::test_suite("long")) {
    check_huge_averages({33, 64});
}

TEST_CASE("an average of wide floats whose sum is finite has the bits of that sum, divided") {
    for_each_reduction({COMM_FLOAT32, COMM_FLOAT64}, {3, 8, 13}, [](const Case& call, std::mt19937_64& random) {
        const uint64_t least_normal = call.dtype == COMM_FLOAT32 ? 1U << 23 : uint64_t{1} << 52;
        // Subnormals, the least normal numbers, and numbers whose sums only just fit.
        for (const uint64_t start : {uint64_t{0}, least_normal, reference::largest(call.dtype) - 5 * least_normal}) {
            std::vector<uint64_t> inputs(call.hosts.size());
            for (uint64_t& bits : inputs) bits = start + random() % least_normal;
            std::vector<uint64_t> expected = results(call, COMM_SUM, inputs);
            for (uint64_t& bits : expected) {
                bits = reference::encode(call.dtype, reference::decode(call.dtype, bits) / call.size());
            }
            REQUIRE((results(call, COMM_AVG, inputs) == expected));
        }
    });
}

TEST_CASE("any rank's infinity or NaN, whatever its payload, outlasts partial sums that overflow") {
    for_each_reduction({COMM_FLOAT32}, {3, 11}, [](const Case& call, std::mt19937_64& random) {
        for (size_t rank = 0; rank < call.hosts.size(); ++rank) {
            std::vector<uint64_t> inputs(call.hosts.size(), reference::largest(COMM_FLOAT32));
            const bool infinite = rank == 2;
            inputs[rank] = 0xff80'0000 + (infinite ? 0 : 1 + random() % 0x7f'ffff);
            const std::vector<uint64_t> all = results(call, COMM_AVG, inputs);
            REQUIRE(std::ranges::count(all, infinite ? 0xff80'0000U : 0x7fc0'0000U) == std::ssize(all));
        }
    });
}

}  // namespace
}  // namespace fabric
