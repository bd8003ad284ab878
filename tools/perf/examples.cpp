#include "tools/perf/examples.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

namespace comm::perf {
namespace {

int bits_of(const Type& type) { return type.kind == Kind::boolean ? 1 : 8 * static_cast<int>(type.bytes); }

// Rounds a finite value that is in the type's range to nearest even.
uint64_t encode(const Type& type, double value) {
    if (type.bytes == sizeof(double)) return std::bit_cast<uint64_t>(value);
    const int sign_bit = bits_of(type) - 1;
    const int least_exponent = 2 - (1 << (sign_bit - type.fraction_bits - 1));
    const int exponent = value == 0 ? least_exponent : std::max(std::ilogb(value), least_exponent);
    // The leading one of a normal number adds one to the exponent field, which a subnormal leaves at zero.
    const auto steps =
        static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), type.fraction_bits - exponent)));
    const auto field = static_cast<uint64_t>(exponent - least_exponent);
    return (uint64_t{value < 0} << sign_bit) + (field << type.fraction_bits) + steps;
}

// Whole numbers whose magnitudes add up to no more than the type holds exactly. If ranks are many, some get zero.
std::vector<double> small_terms(const Type& type, size_t ranks, Random& random) {
    const uint64_t budget = uint64_t{1} << std::min(type.fraction_bits + 1, 24);
    const uint64_t givers = std::min<uint64_t>(ranks, 1 + random() % budget);
    std::vector<double> terms(ranks);
    for (size_t rank = 0; rank < givers; ++rank) {
        terms[rank] = static_cast<double>(1 + random() % (budget / givers));
        if (random() % 4 == 0) terms[rank] = -terms[rank];
    }
    std::ranges::shuffle(terms, random);
    return terms;
}

// Signs, and three factors of which every product fits the narrowest float.
std::vector<double> small_factors(size_t ranks, Random& random) {
    std::vector<double> factors(ranks);
    for (double& factor : factors) factor = random() % 2 == 0 ? 1 : -1;
    for (const double factor : {1.5, 4.0, 0.5}) factors[random() % ranks] *= factor;
    return factors;
}

// One rank holds the extreme, which would always be the same number if many ranks drew from one range.
std::vector<double> contenders(comm_op_t op, size_t ranks, Random& random) {
    const double winner = static_cast<double>(random() % 9) - 4;
    std::vector<double> values(ranks);
    for (double& value : values) value = winner + (op == COMM_MIN ? 1 : -1) * static_cast<double>(1 + random() % 4);
    values[random() % ranks] = winner;
    return values;
}

std::vector<double> floats_for(const Type& type, comm_op_t op, size_t ranks, Random& random) {
    if (op == COMM_MIN || op == COMM_MAX) return contenders(op, ranks, random);
    return op == COMM_PROD ? small_factors(ranks, random) : small_terms(type, ranks, random);
}

double reduce_floats(const Type& type, comm_op_t op, const std::vector<double>& values) {
    if (op == COMM_MIN) return std::ranges::min(values);
    if (op == COMM_MAX) return std::ranges::max(values);
    if (op == COMM_PROD) return std::accumulate(values.begin(), values.end(), 1.0, std::multiplies());
    const double sum = std::accumulate(values.begin(), values.end(), 0.0);
    if (op == COMM_SUM) return sum;
    const double average = sum / static_cast<double>(values.size());
    // Narrower floats are divided in float32, and then rounded again.
    return type.bytes < sizeof(double) ? static_cast<float>(average) : average;
}

Example float_example(const Type& type, comm_op_t op, size_t ranks, Random& random) {
    const std::vector<double> values = floats_for(type, op, ranks, random);
    Example example{.inputs = {}, .result = encode(type, reduce_floats(type, op, values))};
    for (const double value : values) example.inputs.push_back(encode(type, value));
    return example;
}

uint64_t all_ones(const Type& type) { return ~uint64_t{0} >> (64 - bits_of(type)); }
uint64_t sign_of(const Type& type) {
    return type.kind == Kind::signed_integer ? uint64_t{1} << (bits_of(type) - 1) : 0;
}

uint64_t combine(const Type& type, comm_op_t op, uint64_t a, uint64_t b) {
    // Flipping the sign bit orders signed numbers as unsigned ones.
    const uint64_t sign = sign_of(type);
    switch (op) {
    case COMM_PROD: return a * b;
    case COMM_MIN: return std::min(a ^ sign, b ^ sign) ^ sign;
    case COMM_MAX: return std::max(a ^ sign, b ^ sign) ^ sign;
    case COMM_BAND: return a & b;
    case COMM_BOR: return a | b;
    case COMM_BXOR: return a ^ b;
    default: return a + b;
    }
}

uint64_t divide(const Type& type, uint64_t sum, size_t ranks) {
    return (sum & sign_of(type)) != 0 ? -((-sum & all_ones(type)) / ranks) : sum / ranks;
}

// Integers wrap, so any will do. But many different ones would drive a minimum, an and or their like to its extreme,
// and even factors a product to zero.
Example integer_example(const Type& type, comm_op_t op, size_t ranks, Random& random) {
    const auto draw = [&] { return (random() & all_ones(type)) | uint64_t{op == COMM_PROD}; };
    Example example{.inputs = std::vector<uint64_t>(ranks, draw())};
    if (op == COMM_MIN || op == COMM_MAX || op == COMM_BAND || op == COMM_BOR) {
        example.inputs[random() % ranks] = draw();
    } else {
        std::ranges::generate(example.inputs, draw);
    }
    example.result = std::accumulate(example.inputs.begin() + 1, example.inputs.end(), example.inputs.front(),
                                     [&](uint64_t a, uint64_t b) { return combine(type, op, a, b) & all_ones(type); });
    return example;
}

comm_op_t as_bitwise(comm_op_t op) {
    if (is_bitwise(op)) return op;
    return op == COMM_PROD || op == COMM_MIN ? COMM_BAND : COMM_BOR;
}

}  // namespace

Example make_example(const Type& type, comm_op_t op, int ranks, Random& random) {
    const auto count = static_cast<size_t>(ranks);
    if (type.kind == Kind::floating) return float_example(type, op, count, random);
    Example example = integer_example(type, type.kind == Kind::boolean ? as_bitwise(op) : op, count, random);
    if (op == COMM_AVG) example.result = divide(type, example.result, count);
    return example;
}

uint64_t weight_of(const Type& type, int rank) {
    return before_weight(type, rank, type.kind == Kind::floating ? encode(type, 1) : 1);
}

uint64_t before_weight(const Type& type, int rank, uint64_t element) {
    if (rank % 2 == 0) return element;
    return type.kind == Kind::floating ? element ^ (uint64_t{1} << (bits_of(type) - 1)) : -element & all_ones(type);
}

}  // namespace comm::perf
