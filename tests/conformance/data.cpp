#include "tests/conformance/data.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace conformance {
namespace {

// Every whole number up to this is exact in the type.
uint64_t whole_numbers(comm_dtype_t dtype) {
    switch (dtype) {
    case COMM_FLOAT8_E5M2: return 8;
    case COMM_FLOAT8_E4M3: return 16;
    case COMM_BFLOAT16: return 256;
    case COMM_FLOAT16: return 2048;
    default: return 1 << 24;
    }
}

// `place` counts ranks from one that differs for each element. Only the first few may contribute, in a large job.
double exact_float(comm_dtype_t dtype, comm_op_t op, size_t place, size_t ranks, uint64_t random) {
    const double sign = random >> 63 != 0 ? -1 : 1;
    if (op == COMM_PROD) return sign * (place == 0 ? 3 : place < 5 ? std::array{0.5, 2.0}.at(random % 2) : 1);
    const uint64_t contributors = std::min(ranks, whole_numbers(dtype) / 2);
    return place < contributors ? sign * static_cast<double>(1 + random % (whole_numbers(dtype) / contributors)) : 0;
}

// Seven ranks at most give one or two units each, and four units are past the largest number.
double huge_float(comm_dtype_t dtype, size_t place, uint64_t random) {
    const double unit = std::ldexp(1, std::ilogb(reference::decode(dtype, reference::largest(dtype))) - 1);
    const size_t contributors = std::min<size_t>(whole_numbers(dtype) / 2, 7);
    return place < contributors ? unit * std::array{2, 2, 2, 1, -2}.at(random % 5) : 0;
}

uint64_t element(Data data, comm_dtype_t dtype, comm_op_t op, size_t place, size_t ranks, uint64_t random) {
    if (data == Data::dense) return reference::encode(dtype, 0.25 + static_cast<double>(random % 7168) / 4096);
    if (data == Data::huge) return reference::encode(dtype, huge_float(dtype, place, random));
    if (reference::is_float(dtype)) return reference::encode(dtype, exact_float(dtype, op, place, ranks, random));

    // Left to chance, ands and products of many ranks would all be zero, and ors all ones.
    const bool ands = op == COMM_BAND || op == COMM_LAND || (dtype == COMM_BOOL && (op == COMM_PROD || op == COMM_MIN));
    const bool ors = op == COMM_BOR || op == COMM_LOR || (dtype == COMM_BOOL && op != COMM_BXOR && op != COMM_LXOR);
    if (place >= 2 && ands) return ~uint64_t{0};
    if (place >= 2 && ors) return 0;
    if (dtype == COMM_BOOL || op >= COMM_LAND) return random >> 63 != 0 ? random : 0;
    return op == COMM_PROD ? random | 1 : random;
}

// No product of these factors has a part that is zero, whose sign would depend on the order.
void set_complex(comm_dtype_t part, comm_op_t op, reference::Bytes& bytes, size_t index, size_t place, size_t ranks,
                 std::mt19937_64& random) {
    constexpr std::array<std::array<double, 2>, 4> factors{{{2, 1}, {3, 2}, {4, 1}, {1, 0}}};
    for (size_t side = 0; side < 2; ++side) {
        const double value = op == COMM_PROD ? factors.at(std::min<size_t>(place, 3)).at(side)
                                             : exact_float(part, op, place, ranks, random());
        reference::set_element(part, bytes, 2 * index + side, reference::encode(part, value));
    }
}

}  // namespace

std::vector<reference::Bytes> inputs(Data data, comm_dtype_t dtype, comm_op_t op, size_t ranks, size_t count,
                                     uint64_t seed) {
    count = std::min(count, period);
    std::mt19937_64 random(seed);
    std::vector<reference::Bytes> all(ranks, reference::Bytes(count * reference::size_of(dtype)));
    for (size_t rank = 0; rank < ranks; ++rank) {
        if (data == Data::awkward || reference::is_indexed(dtype)) {
            all[rank] = reference::awkward_elements(dtype, count, random);
            continue;
        }
        for (size_t i = 0; i < count; ++i) {
            const size_t place = (rank + i + seed) % ranks;
            if (reference::is_complex(dtype)) {
                set_complex(reference::part_of(dtype), op, all[rank], i, place, ranks, random);
            } else {
                reference::set_element(dtype, all[rank], i, element(data, dtype, op, place, ranks, random()));
            }
        }
    }
    return all;
}

}  // namespace conformance
