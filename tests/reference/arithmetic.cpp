#include "tests/reference/arithmetic.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace reference {
namespace {

struct Type {
    const char* name;
    size_t bytes;
    bool is_signed = false;
    int mantissa = 0;      // the rest describes floats
    uint64_t largest = 0;  // finite
    uint64_t nan = 0;
};

constexpr std::array<Type, 22> types{{
    {"int8", 1, true},
    {"uint8", 1},
    {"int16", 2, true},
    {"uint16", 2},
    {"int32", 4, true},
    {"uint32", 4},
    {"int64", 8, true},
    {"uint64", 8},
    {"bool", 1},
    {"float16", 2, true, 10, 0x7bff, 0x7e00},
    {"bfloat16", 2, true, 7, 0x7f7f, 0x7fc0},
    {"float32", 4, true, 23, 0x7f7fffff, 0x7fc00000},
    {"float64", 8, true, 52, 0x7fefffffffffffff, 0x7ff8000000000000},
    {"float8_e4m3", 1, true, 3, 0x7e, 0x7f},
    {"float8_e5m2", 1, true, 2, 0x7b, 0x7f},
    {"complex64", 8},
    {"complex128", 16},
    {"int16_index", 8},
    {"int32_index", 8},
    {"int64_index", 16},
    {"float32_index", 8},
    {"float64_index", 16},
}};

const Type& type_of(comm_dtype_t dtype) { return types.at(static_cast<size_t>(dtype)); }
uint64_t sign_bit(comm_dtype_t dtype) { return uint64_t{1} << (8 * size_of(dtype) - 1); }
uint64_t wrap(comm_dtype_t dtype, uint64_t bits) { return bits & (2 * sign_bit(dtype) - 1); }
int64_t as_signed(comm_dtype_t dtype, uint64_t bits) {
    return static_cast<int64_t>((bits ^ sign_bit(dtype)) - sign_bit(dtype));
}

// What a narrow float's magnitude would stand for if no exponent were reserved.
double magnitude_of(comm_dtype_t dtype, uint64_t bits) {
    const int mantissa = type_of(dtype).mantissa;
    const int bias = static_cast<int>(sign_bit(dtype) >> mantissa) / 2 - 1;
    const auto exponent = static_cast<int>(bits >> mantissa);
    const auto fraction = static_cast<double>(bits % (1U << mantissa)) / (1 << mantissa);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <class T, class Combine>
T canonical(std::span<const T> values, const Combine& combine) {
    if (values.size() == 1) return values[0];
    size_t half = 1;
    while (2 * half < values.size()) half *= 2;
    return combine(canonical(values.first(half), combine), canonical(values.subspan(half), combine));
}

// Rounds as Real does, but with long double's range above it. Scaling a large pair down loses only what is far too
// small to show in its sum.
template <class Real>
uint64_t average_floats(comm_dtype_t dtype, std::span<const uint64_t> elements, double divisor) {
    using Long = long double;
    const auto scale_for = [](Long a, Long b) { return std::abs(a) + std::abs(b) > 0x1p80L ? 0x1p64L : 1; };
    std::vector<Long> values(elements.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = decode(dtype, elements[i]);
    const auto sum = canonical<Long>(values, [&](Long a, Long b) {
        const Long scale = scale_for(a, b);
        return (static_cast<Real>(a / scale) + static_cast<Real>(b / scale)) * scale;
    });
    const Long scale = scale_for(sum, 0);
    const Long quotient = static_cast<Real>(sum / scale) / static_cast<Real>(divisor) * scale;
    const Long limit = decode(dtype, largest(dtype));
    return encode(dtype, static_cast<double>(std::isfinite(sum) ? std::clamp(quotient, -limit, limit) : quotient));
}

template <class Real>
uint64_t reduce_floats(comm_dtype_t dtype, comm_op_t op, std::span<const uint64_t> elements, double divisor) {
    if (op == COMM_AVG) return average_floats<Real>(dtype, elements, divisor);
    std::vector<Real> values(elements.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Real>(decode(dtype, elements[i]));
    const Real result = canonical<Real>(values, [op](Real a, Real b) -> Real {
        if (op == COMM_SUM) return a + b;
        if (op == COMM_PROD) return a * b;
        if (std::isnan(a) || std::isnan(b)) return NAN;
        const bool a_is_less = a < b || (a == b && std::signbit(a));
        return a_is_less == (op == COMM_MIN) ? a : b;
    });
    return encode(dtype, result);
}

uint64_t combine_integers(comm_dtype_t dtype, comm_op_t op, uint64_t a, uint64_t b) {
    const bool a_is_less = type_of(dtype).is_signed ? as_signed(dtype, a) < as_signed(dtype, b) : a < b;
    switch (op) {
    case COMM_PROD: return wrap(dtype, a * b);
    case COMM_MIN: return a_is_less ? a : b;
    case COMM_MAX: return a_is_less ? b : a;
    case COMM_BAND: return a & b;
    case COMM_BOR: return a | b;
    case COMM_BXOR: return a ^ b;
    case COMM_LAND: return a + b == 2 ? 1 : 0;
    case COMM_LOR: return a + b > 0 ? 1 : 0;
    case COMM_LXOR: return a + b == 1 ? 1 : 0;
    default: return dtype == COMM_BOOL ? a | b : wrap(dtype, a + b);
    }
}

uint64_t reduce_integers(comm_dtype_t dtype, comm_op_t op, std::span<uint64_t> elements, double divisor) {
    if (dtype == COMM_BOOL || op >= COMM_LAND) {
        for (uint64_t& bits : elements) bits = bits != 0 ? 1 : 0;
    }
    const auto result =
        canonical<uint64_t>(elements, [=](uint64_t a, uint64_t b) { return combine_integers(dtype, op, a, b); });
    if (op != COMM_AVG) return result;
    if (!type_of(dtype).is_signed) return result / static_cast<uint64_t>(divisor);
    return static_cast<uint64_t>(as_signed(dtype, result) / static_cast<int64_t>(divisor));
}

template <class Real>
Bytes multiply_complex(comm_dtype_t part, std::span<const Bytes> operands) {
    using Number = std::pair<Real, Real>;
    Bytes result(operands[0].size());
    for (size_t at = 0; at < result.size() / sizeof(Real); at += 2) {
        std::vector<Number> factors;
        for (const Bytes& operand : operands)
            factors.emplace_back(decode(part, element(part, operand, at)),
                                 decode(part, element(part, operand, at + 1)));
        const auto [real, imaginary] = canonical<Number>(factors, [](Number a, Number b) {
            return Number(a.first * b.first - a.second * b.second, a.first * b.second + a.second * b.first);
        });
        set_element(part, result, at, encode(part, real));
        set_element(part, result, at + 1, encode(part, imaginary));
    }
    return result;
}

// The extreme of the values, and then the lowest index among those that equal it.
Bytes locate_extremes(comm_dtype_t dtype, comm_op_t op, std::span<const Bytes> operands) {
    const comm_dtype_t part = part_of(dtype);
    const size_t bytes = size_of(dtype);
    const auto equal = [&](uint64_t a, uint64_t b) {
        if (!is_float(part)) return a == b;
        return decode(part, a) == decode(part, b) || (std::isnan(decode(part, a)) && std::isnan(decode(part, b)));
    };
    const Bytes extremes = reduce(part, op == COMM_MINLOC ? COMM_MIN : COMM_MAX, operands, 1);
    Bytes result(operands[0].size());
    for (size_t at = 0; at < result.size(); at += bytes) {
        const size_t value_at = at / size_of(part);
        const size_t index_at = (at + bytes / 2) / 4;
        const uint64_t extreme = element(part, extremes, value_at);
        int64_t lowest = INT32_MAX;
        for (const Bytes& operand : operands) {
            if (equal(element(part, operand, value_at), extreme))
                lowest = std::min(lowest, as_signed(COMM_INT32, element(COMM_INT32, operand, index_at)));
        }
        set_element(part, result, value_at, extreme);
        set_element(COMM_INT32, result, index_at, static_cast<uint64_t>(lowest));
    }
    return result;
}

}  // namespace

std::vector<comm_dtype_t> all_types() {
    std::vector<comm_dtype_t> all(COMM_COMPLEX64);
    for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<comm_dtype_t>(i);
    return all;
}

std::vector<comm_op_t> operations_on(comm_dtype_t dtype) {
    if (is_float(dtype)) return {COMM_SUM, COMM_PROD, COMM_MIN, COMM_MAX, COMM_AVG};
    return {COMM_SUM, COMM_PROD, COMM_MIN, COMM_MAX, COMM_AVG, COMM_BAND, COMM_BOR, COMM_BXOR};
}

std::vector<std::pair<comm_dtype_t, comm_op_t>> other_reductions() {
    std::vector<std::pair<comm_dtype_t, comm_op_t>> all;
    for (size_t i = 0; i < types.size(); ++i) {
        const auto dtype = static_cast<comm_dtype_t>(i);
        if (is_float(dtype)) continue;
        const auto ops = is_complex(dtype)   ? std::vector{COMM_SUM, COMM_PROD, COMM_AVG}
                         : is_indexed(dtype) ? std::vector{COMM_MINLOC, COMM_MAXLOC}
                                             : std::vector{COMM_LAND, COMM_LOR, COMM_LXOR};
        for (const comm_op_t op : ops) all.emplace_back(dtype, op);
    }
    return all;
}

bool is_complex(comm_dtype_t dtype) { return dtype == COMM_COMPLEX64 || dtype == COMM_COMPLEX128; }
bool is_indexed(comm_dtype_t dtype) { return dtype >= COMM_INT16_INDEX; }
comm_dtype_t part_of(comm_dtype_t dtype) {
    constexpr std::array parts{COMM_FLOAT32, COMM_FLOAT64, COMM_INT16,  COMM_INT32,
                               COMM_INT64,   COMM_FLOAT32, COMM_FLOAT64};
    return dtype < COMM_COMPLEX64 ? dtype : parts.at(static_cast<size_t>(dtype - COMM_COMPLEX64));
}

size_t size_of(comm_dtype_t dtype) { return type_of(dtype).bytes; }
bool is_float(comm_dtype_t dtype) { return type_of(dtype).mantissa != 0; }
uint64_t largest(comm_dtype_t dtype) { return type_of(dtype).largest; }
std::string name_of(comm_dtype_t dtype) { return type_of(dtype).name; }
std::string name_of(comm_op_t op) {
    return std::array{"sum",  "prod", "min", "max",  "avg",    "band",  "bor",
                      "bxor", "land", "lor", "lxor", "minloc", "maxloc"}
        .at(static_cast<size_t>(op));
}

static_assert(std::endian::native == std::endian::little);

uint64_t element(comm_dtype_t dtype, std::span<const std::byte> bytes, size_t index) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[index * size_of(dtype)], size_of(dtype));
    return bits;
}

void set_element(comm_dtype_t dtype, std::span<std::byte> bytes, size_t index, uint64_t bits) {
    std::memcpy(&bytes[index * size_of(dtype)], &bits, size_of(dtype));
}

double decode(comm_dtype_t dtype, uint64_t bits) {
    if (dtype == COMM_FLOAT64) return std::bit_cast<double>(bits);
    if (dtype == COMM_FLOAT32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
    const uint64_t magnitude = bits % sign_bit(dtype);
    const double sign = magnitude == bits ? 1 : -1;
    if (magnitude <= type_of(dtype).largest) return sign * magnitude_of(dtype, magnitude);
    return magnitude == type_of(dtype).largest + 1 && dtype != COMM_FLOAT8_E4M3 ? sign * HUGE_VAL : std::nan("");
}

uint64_t encode(comm_dtype_t dtype, double value) {
    const Type& type = type_of(dtype);
    if (std::isnan(value)) return type.nan;
    if (dtype == COMM_FLOAT64) return std::bit_cast<uint64_t>(value);
    if (dtype == COMM_FLOAT32) return std::bit_cast<uint32_t>(static_cast<float>(value));

    // Bisects for the two neighbours. Past the largest number lies infinity, except for fp8, which saturates.
    uint64_t below = 0;
    uint64_t above = type.bytes == 1 ? type.largest : type.largest + 1;
    while (above - below > 1) {
        const uint64_t middle = (below + above) / 2;
        (magnitude_of(dtype, middle) <= std::abs(value) ? below : above) = middle;
    }
    const double halfway = (magnitude_of(dtype, below) + magnitude_of(dtype, above)) / 2;
    const bool down = std::abs(value) < halfway || (std::abs(value) == halfway && below % 2 == 0);
    return (down ? below : above) | (std::signbit(value) ? sign_bit(dtype) : 0);
}

Bytes reduce(comm_dtype_t dtype, comm_op_t op, std::span<const Bytes> operands, double divisor) {
    if (is_indexed(dtype)) return locate_extremes(dtype, op, operands);
    if (is_complex(dtype) && op == COMM_PROD)
        return (dtype == COMM_COMPLEX64 ? multiply_complex<float> : multiply_complex<double>)(part_of(dtype), operands);
    dtype = part_of(dtype);
    Bytes result(operands[0].size());
    std::vector<uint64_t> elements(operands.size());
    for (size_t index = 0; index < result.size() / size_of(dtype); ++index) {
        for (size_t i = 0; i < operands.size(); ++i) elements[i] = element(dtype, operands[i], index);
        if (dtype == COMM_FLOAT64) {
            set_element(dtype, result, index, reduce_floats<double>(dtype, op, elements, divisor));
        } else if (is_float(dtype)) {
            set_element(dtype, result, index, reduce_floats<float>(dtype, op, elements, divisor));
        } else {
            set_element(dtype, result, index, reduce_integers(dtype, op, elements, divisor));
        }
    }
    return result;
}

Bytes awkward_elements(comm_dtype_t dtype, size_t count, std::mt19937_64& random) {
    const Type& type = type_of(dtype);
    if (const comm_dtype_t part = part_of(dtype); part != dtype)  // which fills an index and the padding too
        return awkward_elements(part, count * type.bytes / size_of(part), random);
    const std::array<uint64_t, 8> edges{0, 0, 0, 1, 3, type.largest, type.largest + 1, sign_bit(dtype) - 1};
    Bytes bytes(count * type.bytes);
    for (size_t index = 0; index < count; ++index) {
        uint64_t bits = random();
        // A sort belongs to a position, so that the operands' elements of one sort meet.
        const uint64_t sign = bits & sign_bit(dtype);
        if (index % 5 == 1) {
            bits = sign | edges.at(random() % edges.size());
        } else if (index % 5 == 2) {
            bits = sign | (random() % (uint64_t{2} << type.mantissa));
        } else if (index % 5 != 3 && is_float(dtype)) {
            bits = sign | (sign_bit(dtype) / 2 - random() % (uint64_t{3} << type.mantissa));
        }
        set_element(dtype, bytes, index, bits);
    }
    return bytes;
}

std::string difference(comm_dtype_t dtype, std::span<const std::byte> got, std::span<const std::byte> expected) {
    if (got.size() != expected.size()) return fmt::format("{} bytes, not {}", got.size(), expected.size());
    if (got.empty() || std::memcmp(got.data(), expected.data(), got.size()) == 0) return {};
    dtype = part_of(dtype);
    const auto index = static_cast<size_t>(std::ranges::mismatch(got, expected).in1 - got.begin()) / size_of(dtype);
    return fmt::format("element {} of {} is {:#x}, not {:#x}", index, got.size() / size_of(dtype),
                       element(dtype, got, index), element(dtype, expected, index));
}

}  // namespace reference
