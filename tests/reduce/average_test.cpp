// Averages whose sums overflow, by every processor's kernel and by the GPU's, which is compiled here for the host.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "lib/reduce/variants.hpp"
#include "tests/gpu/host_block.hpp"
#include "tests/reference/arithmetic.hpp"

namespace {

using comm::Division;
using reference::Bytes;

// By every kernel, which must agree, in place of the first operand.
Bytes average(comm_dtype_t dtype, std::span<const Bytes> operands, Division division) {
    Bytes by_gpu = operands[0];
    std::vector<comm::gpu_kernels::View> views;
    const auto add_view = [&](const Bytes& of) {
        views.push_back({reinterpret_cast<unsigned char*>(const_cast<std::byte*>(of.data())), 0, 0});
    };
    add_view(by_gpu);
    for (const Bytes& operand : operands.subspan(1)) add_view(operand);
    add_view(by_gpu);
    const auto bytes = static_cast<uint32_t>(by_gpu.size());
    const comm::gpu_kernels::Transfer job{views.data(),
                                          0,
                                          division,
                                          {1, bytes, bytes},
                                          static_cast<uint16_t>(operands.size()),
                                          1,
                                          true,
                                          static_cast<uint8_t>(dtype),
                                          COMM_AVG};
    comm::gpu_kernels::reduce_as<gpu::HostMemory, COMM_FLOAT16, COMM_FLOAT8_E5M2>(job, {0, 1});

    for (const auto& [variant, kernels] : comm::kernel_variants()) {
        Bytes out = operands[0];
        std::vector<const std::byte*> pointers{out.data()};
        for (const Bytes& operand : operands.subspan(1)) pointers.push_back(operand.data());
        (*kernels)[dtype][COMM_AVG](out.data(), pointers, out.size() / reference::size_of(dtype), division);
        const std::string wrong = reference::difference(dtype, out, by_gpu);
        REQUIRE_MESSAGE(wrong.empty(), std::string(variant), " differs from the GPU: ", wrong);
    }
    return by_gpu;
}

// Awkward elements, but for some positions where all are near the largest, and some where those meet tiny ones.
std::vector<Bytes> huge_operands(comm_dtype_t dtype, size_t operands, size_t count) {
    std::mt19937_64 random(operands);
    const uint64_t largest = reference::largest(dtype);
    const uint64_t sign = uint64_t{1} << (8 * reference::size_of(dtype) - 1);
    std::vector<Bytes> all(operands);
    for (Bytes& bytes : all) {
        bytes = reference::awkward_elements(dtype, count, random);
        for (size_t i = 0; i < count; i += 3) {
            const uint64_t near = largest - random() % (largest / 100 + 1);
            const uint64_t any = std::array{largest, largest | sign, random() % 100}.at(random() % 3);
            reference::set_element(dtype, bytes, i, std::array{largest, near, near | sign, any}.at(i / 3 % 4));
        }
    }
    return all;
}

double average_of(comm_dtype_t dtype, std::initializer_list<double> values) {
    std::vector<Bytes> operands;
    for (const double value : values) {
        Bytes& bytes = operands.emplace_back(reference::size_of(dtype));
        reference::set_element(dtype, bytes, 0, reference::encode(dtype, value));
    }
    const Bytes result = average(dtype, operands, {static_cast<float>(values.size())});
    return reference::decode(dtype, reference::element(dtype, result, 0));
}

TEST_CASE("averages whose sums overflow, worked out on paper") {
    CHECK(average_of(COMM_FLOAT32, {3e38, 3e38}) == 3e38F);
    CHECK(average_of(COMM_BFLOAT16, {-0x1.8p127, -0x1.8p127, -0x1.8p127}) == -0x1.8p127);
    CHECK(average_of(COMM_FLOAT64, {0x1.8p1023, 0x1p1023}) == 0x1.4p1023);
    CHECK(average_of(COMM_FLOAT32, {3e38, 3e38, -3e38, -3e38, 0x5p-149}) == 0x1p-149);
    CHECK(average_of(COMM_FLOAT32, {3e38, 3e38, -HUGE_VAL}) == -HUGE_VAL);
    CHECK(std::isnan(average_of(COMM_FLOAT64, {1e308, HUGE_VAL, -HUGE_VAL})));
}

TEST_CASE("an average is summed as if the exponent had no limit, and ends no higher than the largest number") {
    for (const auto dtype : reference::all_types()) {
        if (!reference::is_float(dtype)) continue;
        for (const size_t count : {1U, 2U, 3U, 4U, 7U, 8U, 9U, 21U, 1024U}) {
            const auto operands = huge_operands(dtype, count, count > 100 ? 19 : 301);
            for (const float divisor : {static_cast<float>(count), 0.75F}) {
                INFO(count, " x ", reference::name_of(dtype), " over ", divisor);
                const Bytes expected = reference::reduce(dtype, COMM_AVG, operands, divisor);
                REQUIRE(reference::difference(dtype, average(dtype, operands, {divisor}), expected) == "");
            }
        }
    }
}

TEST_CASE("a partial sum keeps its bits if it fits, and otherwise all but those lent to its exponent") {
    for (const auto dtype : {COMM_FLOAT32, COMM_FLOAT64}) {
        for (const auto& [ranks, lent] : {std::pair<size_t, uint8_t>{2, 1}, {8, 2}, {128, 3}, {512, 4}, {512, 5}}) {
            const auto operands = huge_operands(dtype, ranks, 101);
            const Bytes sum = reference::reduce(dtype, COMM_SUM, operands, 1);
            const Bytes expected = reference::reduce(dtype, COMM_AVG, operands, static_cast<double>(ranks));
            const std::array partial{average(dtype, operands, {1, 0, 0, lent, false})};
            const std::array passed_on{average(dtype, partial, {1, 0, 1, lent, false})};
            REQUIRE((passed_on == partial));
            const Bytes result = average(dtype, partial, {static_cast<float>(ranks), 0, Division::all, lent, true});
            for (size_t i = 0; i < 101; ++i) {
                INFO("element ", i, " of ", ranks, " x ", reference::name_of(dtype));
                const uint64_t right = reference::element(dtype, expected, i);
                const uint64_t got = reference::element(dtype, result, i);
                const bool fits = std::isfinite(reference::decode(dtype, reference::element(dtype, sum, i)));
                const bool exact = fits || !std::isfinite(reference::decode(dtype, right));
                REQUIRE(std::max(got, right) - std::min(got, right) <= (exact ? 0 : 1U << (lent - 1)));
            }
        }
    }
}

}  // namespace
