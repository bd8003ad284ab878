// The average of floats where the plain sum and quotient are not finite. Kernels come here only for such elements and
// their neighbours in a vector, which get the bits that they would have had anyway.
#pragma once

#include <cstddef>
#include <limits>

#include "lib/reduce/arithmetic.hpp"
#include "lib/reduce/division.hpp"

namespace comm::arithmetic {

// Sums of fp8 are far from the end of float32's range, and their quotients saturate.
template <class Format>
constexpr bool may_overflow = std::is_floating_point_v<typename Format::Wide> && sizeof(typename Format::Stored) > 1;

template <class Format>
struct Average {
    using Wide = typename Format::Wide;
    using Word = typename Format::Bits;

    static constexpr int mantissa = std::numeric_limits<Wide>::digits - 1;
    static constexpr Word sign = Word{1} << (8 * sizeof(Word) - 1);
    static constexpr Word payload = (Word{1} << mantissa) - 1;
    static constexpr Word infinity = sign - 1 - payload;
    static constexpr bool travels_undivided = sizeof(typename Format::Stored) == sizeof(Wide);

    static constexpr Wide up = 0x1p32;
    static constexpr Wide down = 0x1p-32;
    static constexpr Word least_excess = infinity - (Word{32} << mantissa);  // what first overflows, scaled down

    template <class Value>
    static COMM_ELEMENT Value magnitude(Value value) {
        return reinterpret<Value>(reinterpret<Like<Word, Value>>(value) & (sign - 1));
    }
    template <class Value>
    static COMM_ELEMENT auto is_finite(Value value) {
        return magnitude(value) < reinterpret<Wide>(infinity);
    }
    // Whether a plain quotient is the result.
    template <class Value>
    static COMM_ELEMENT auto is_in_range(Value value) {
        return magnitude(value) <= reinterpret<Wide>(Format::largest);
    }

    // A number whose exponent has no upper limit: `plain` if that is finite, and otherwise `scaled` times `up`.
    template <class Value>
    struct Sum {
        Value plain;
        Value scaled;

        COMM_ELEMENT Sum operator+(const Sum& right) const {
            const Value near = plain + right.plain;
            const Value far = scaled + right.scaled;
            return {is_finite(near) ? near : far * up, is_finite(near) ? near * down : far};
        }
    };

    // Payloads count from 1, since 0 is infinity, and the greatest is left to mean NaN.
    template <class Value>
    static COMM_ELEMENT Like<Word, Value> encode_partial(Sum<Value> sum, int excess_bits) {
        using Bits = Like<Word, Value>;
        const auto bits = reinterpret<Bits>(sum.scaled);
        const Bits code = round_off((bits & (sign - 1)) - least_excess, excess_bits) + 1;
        const Bits excess = (bits & sign) | infinity | (code < payload ? code : Bits{} + (payload - 1));
        const Bits special = is_nan(sum.scaled) ? Bits{} + (infinity | payload) : bits;
        const Bits beyond = is_finite(sum.scaled) ? excess : special;
        return is_finite(sum.plain) ? reinterpret<Bits>(sum.plain) : beyond;
    }

    template <class Value>
    static COMM_ELEMENT Sum<Value> decode_partial(Value value, int excess_bits) {
        using Bits = Like<Word, Value>;
        const auto bits = reinterpret<Bits>(value);
        const Bits code = (bits & (sign - 1)) - (infinity + 1);
        const auto excess = reinterpret<Value>((bits & sign) | (least_excess + (code << excess_bits)));
        return {value, code < payload - 1 ? excess : value * down};
    }

    // Only rounding can carry an average of finite numbers past the largest, so it is brought back to that.
    template <class Value>
    static COMM_ELEMENT Value quotient(Sum<Value> sum, Wide divisor) {
        using Bits = Like<Word, Value>;
        const Value value = is_finite(sum.plain) ? sum.plain / divisor : sum.scaled / divisor * up;
        const auto largest = reinterpret<Value>((reinterpret<Bits>(value) & sign) | Format::largest);
        const Value beyond = is_finite(sum.scaled) ? largest : value;
        return is_in_range(value) ? value : beyond;
    }

    // The encoded result for `count` operands, fewer than 2^depth, which `load(index)` decodes. The canonical order is
    // that of a binary counter: each finished run of 2^k operands waits on a stack for its right neighbour.
    template <size_t depth, class Load>
    static COMM_ELEMENT auto of(size_t count, Division division, Load load) {
        using Value = decltype(load(count));
        Sum<Value> waiting[depth];
        size_t height = 0;
        Sum<Value> sum{};
        for (size_t index = 0; index < count; ++index) {
            const Value value = load(index);
            const bool partial = travels_undivided && index >= division.first_partial &&
                                 (index < division.end_partial || division.end_partial == Division::all);
            sum = partial ? decode_partial(value, division.excess_bits) : Sum<Value>{value, value * down};
            for (size_t carries = index; index + 1 == count ? height > 0 : carries % 2 == 1; carries /= 2) {
                sum = waiting[--height] + sum;
            }
            waiting[height++] = sum;
        }
        if (travels_undivided && !division.complete) return encode_partial(sum, division.excess_bits);
        return Format::encode(quotient(sum, division.divisor));
    }
};

}  // namespace comm::arithmetic
