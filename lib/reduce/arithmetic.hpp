// What one element's arithmetic means, for every processor. A `Value` is a scalar, in host or CUDA device code, or a
// compiler vector of them (lanes.hpp), so nothing here branches. It all assumes IEEE 754's default mode.
#pragma once

#include <comm/comm.h>

#include <cstdint>
#include <tuple>
#include <type_traits>

#ifdef __CUDACC__
#define COMM_ELEMENT __host__ __device__ __forceinline__
#else
#define COMM_ELEMENT __attribute__((always_inline)) inline
#endif

namespace comm::arithmetic {

// Value's shape, with elements of another type.
template <class Element, class Value>
struct Reshape {
    using Type = Element;
};
template <class Element, class Value>
using Like = typename Reshape<Element, Value>::Type;

template <class To, class From>
COMM_ELEMENT To reinterpret(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
    return to;
}

template <class Value>
COMM_ELEMENT auto is_nan(Value value) {
    return value != value;  // NOLINT(misc-redundant-expression)
}

// A format says how elements are Stored, and how they `decode` to and `encode` from the Wide type in which they are
// combined. Both take or give the stored bits zero-extended to Bits, which is as large as Wide. A float also has
// its `largest` finite number, as the bits of a Wide.

template <class T>
struct Integer {
    using Stored = T;
    using Bits = T;
    using Wide = T;

    template <class Value>
    static COMM_ELEMENT Value decode(Value bits) {
        return bits;
    }
    template <class Value>
    static COMM_ELEMENT Value encode(Value value) {
        return value;
    }
};

// An unsigned integer in which all but 0 is true.
template <class T>
struct Truth : Integer<T> {
    template <class Value>
    static COMM_ELEMENT Value decode(Value bits) {
        const auto one = Value(Value{} + 1);
        return bits < one ? bits : one;
    }
};

using Bool = Truth<uint8_t>;

template <class T, class Unsigned, Unsigned greatest, Unsigned nan>
struct Native {
    using Stored = Unsigned;
    using Bits = Unsigned;
    using Wide = T;

    static constexpr Bits largest = greatest;

    template <class Value>
    static COMM_ELEMENT Like<T, Value> decode(Value bits) {
        return reinterpret<Like<T, Value>>(bits);
    }
    template <class Value>
    static COMM_ELEMENT Like<Bits, Value> encode(Value value) {
        using Result = Like<Bits, Value>;
        return is_nan(value) ? Result{} + nan : reinterpret<Result>(value);
    }
};

using Float32 = Native<float, uint32_t, 0x7f7f'ffff, 0x7fc0'0000>;
using Float64 = Native<double, uint64_t, 0x7fef'ffff'ffff'ffff, 0x7ff8'0000'0000'0000>;

// Drops the low `bits` bits, rounding to nearest even. A carry out of a mantissa rightly raises its exponent.
template <class Value>
COMM_ELEMENT Value round_off(Value value, int bits) {
    return (value + ((1U << (bits - 1)) - 1) + ((value >> bits) & 1U)) >> bits;
}

struct BFloat16 {
    using Stored = uint16_t;
    using Bits = uint32_t;
    using Wide = float;

    static constexpr Bits largest = 0x7f7f'0000;

    template <class Value>
    static COMM_ELEMENT Like<float, Value> decode(Value bits) {
        return Float32::decode(bits << 16);
    }
    template <class Value>
    static COMM_ELEMENT Like<Bits, Value> encode(Value value) {
        return round_off(Float32::encode(value), 16);
    }
};

// A float with a shorter exponent than float32's. Magnitudes from `special` up are infinity or NaN, and results too
// large become `ceiling`.
template <class T, int mantissa, uint32_t special, uint32_t ceiling, uint32_t nan>
struct Minifloat {
    using Stored = T;
    using Bits = uint32_t;
    using Wide = float;

    static constexpr int sign = 8 * sizeof(T) - 1;
    static constexpr int shift = 23 - mantissa;
    static constexpr uint32_t rebias = (128U - (1U << (sign - mantissa - 1))) << 23;
    static constexpr uint32_t least_normal = rebias + (1U << 23);  // as a float32's bits
    static constexpr Bits largest = rebias + ((special - 1) << shift);

    template <class Value>
    static COMM_ELEMENT Like<float, Value> decode(Value bits) {
        const Value magnitude = bits & ((1U << sign) - 1);
        const Value shifted = magnitude << shift;
        // Lends a subnormal a leading one and subtracts it again: arithmetic on float32 subnormals can be very slow.
        const auto subnormal = Float32::decode(shifted + least_normal) - reinterpret<float>(least_normal);
        const Value finite = magnitude < (1U << mantissa) ? reinterpret<Value>(subnormal) : shifted + rebias;
        return Float32::decode((magnitude < special ? finite : shifted | 0x7f80'0000U) | (bits >> sign << 31));
    }

    template <class Value>
    static COMM_ELEMENT Like<Bits, Value> encode(Value value) {
        using Result = Like<Bits, Value>;
        // A float32 whose last place is worth one subnormal step, so that adding it does the rounding.
        constexpr uint32_t rounder = least_normal + (uint32_t{shift} << 23);
        const auto bits = reinterpret<Result>(value);
        const Result magnitude = bits & 0x7fff'ffffU;
        const auto subnormal = reinterpret<Result>(Float32::decode(magnitude) + reinterpret<float>(rounder)) - rounder;
        const Result rounded = magnitude < least_normal ? subnormal : round_off(magnitude - rebias, shift);
        const Result most = Result{} + ceiling;
        return is_nan(value) ? Result{} + nan : (rounded < most ? rounded : most) | (bits >> 31 << sign);
    }
};

using Float16 = Minifloat<uint16_t, 10, 0x7c00, 0x7c00, 0x7e00>;
using Float8E4M3 = Minifloat<uint8_t, 3, 0x7f, 0x7e, 0x7f>;
using Float8E5M2 = Minifloat<uint8_t, 2, 0x7c, 0x7b, 0x7f>;

template <comm_dtype_t dtype>
using Format =
    std::tuple_element_t<dtype, std::tuple<Integer<int8_t>, Integer<uint8_t>, Integer<int16_t>, Integer<uint16_t>,
                                           Integer<int32_t>, Integer<uint32_t>, Integer<int64_t>, Integer<uint64_t>,
                                           Bool, Float16, BFloat16, Float32, Float64, Float8E4M3, Float8E5M2>>;

constexpr bool is_logical(comm_op_t op) { return op == COMM_LAND || op == COMM_LOR || op == COMM_LXOR; }

// The format in which an operation reads a type. The logical ones take the unsigned types only.
template <comm_dtype_t dtype, comm_op_t op>
using FormatIn = std::conditional_t<is_logical(op), Truth<typename Format<dtype>::Stored>, Format<dtype>>;

// The two selections differ only for zeros of opposite signs and for NaNs, where the or of their bits is -0 or a NaN.
template <class Bits, class Value>
COMM_ELEMENT Value float_minimum(Value a, Value b) {
    using Both = Like<Bits, Value>;
    return reinterpret<Value>(reinterpret<Both>(a < b ? a : b) | reinterpret<Both>(b < a ? b : a));
}

// Of two decoded values. An average combines as a sum does, and ends with `divide` or in average.hpp.
template <class Format, comm_op_t op, class Value>
COMM_ELEMENT Value combine(Value a, Value b) {
    using Wide = typename Format::Wide;
    constexpr bool boolean = std::is_same_v<Format, Bool>;
    constexpr bool adds = op == COMM_SUM || op == COMM_AVG;
    if constexpr (std::is_floating_point_v<Wide>) {
        if constexpr (adds) return a + b;
        if constexpr (op == COMM_PROD) return a * b;
        if constexpr (op == COMM_MIN) return float_minimum<typename Format::Bits>(a, b);
        if constexpr (op == COMM_MAX) return -float_minimum<typename Format::Bits>(-a, -b);
    } else if constexpr (op == COMM_BOR || op == COMM_LOR || (boolean && adds)) {
        return Value(a | b);
    } else if constexpr (op == COMM_BAND || op == COMM_LAND || (boolean && op == COMM_PROD)) {
        return Value(a & b);
    } else {
        // Only unsigned arithmetic wraps, and 1U keeps a short scalar from being promoted to int.
        using Wrapping = Like<std::make_unsigned_t<Wide>, Value>;
        if constexpr (adds) return Value(Wrapping(a) + Wrapping(b));
        if constexpr (op == COMM_PROD) return Value(1U * Wrapping(a) * Wrapping(b));
        if constexpr (op == COMM_MIN) return a < b ? a : b;
        if constexpr (op == COMM_MAX) return a < b ? b : a;
        if constexpr (op == COMM_BXOR || op == COMM_LXOR) return Value(a ^ b);
    }
}

// Integers are divided as scalars only. Up to 32 bits a floating quotient truncates to the exact one, and vectorises.
template <class Format, class Value>
COMM_ELEMENT Value divide(Value sum, float divisor) {
    using Wide = typename Format::Wide;
    if constexpr (std::is_floating_point_v<Wide> || sizeof(Wide) == 8) {
        return sum / static_cast<Wide>(divisor);
    } else {
        using Real = std::conditional_t<sizeof(Wide) == 4, double, float>;
        return static_cast<Wide>(static_cast<Real>(sum) / static_cast<Real>(divisor));
    }
}

// Elements of two scalars. They are combined as they are stored, one at a time, and `tidy` makes a result of one.

template <class Part>
struct Complex {
    typename Part::Wide real;
    typename Part::Wide imaginary;

    // Sums and averages are those of the parts.
    template <comm_op_t op>
    static COMM_ELEMENT Complex combine(Complex a, Complex b) {
        static_assert(op == COMM_PROD);
        return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
    }
    static COMM_ELEMENT Complex tidy(Complex z) {
        return {Part::decode(Part::encode(z.real)), Part::decode(Part::encode(z.imaginary))};
    }
};

// Its padding counts as part of `value_bits` and `index_bits`, so that a result's is zero.
template <class Format>
struct Indexed {
    using Wide = typename Format::Wide;
    using Word = std::conditional_t<sizeof(Wide) == 8, uint64_t, uint32_t>;

    Word value_bits;
    Word index_bits;

    // A NaN wins, and zeros of either sign tie.
    template <comm_op_t op>
    static COMM_ELEMENT Indexed combine(Indexed a, Indexed b) {
        const auto beats = [](Wide x, Wide y) {
            return (op == COMM_MINLOC ? x < y : y < x) || (is_nan(x) && !is_nan(y));
        };
        const bool from_b = beats(b.value(), a.value()) || (!beats(a.value(), b.value()) && b.index() < a.index());
        return of(arithmetic::combine<Format, op == COMM_MINLOC ? COMM_MIN : COMM_MAX>(a.value(), b.value()),
                  from_b ? b.index() : a.index());
    }
    static COMM_ELEMENT Indexed tidy(Indexed pair) {
        return of(Format::decode(Format::encode(pair.value())), pair.index());
    }

private:
    template <class T>
    static COMM_ELEMENT T first_of(Word word) {
        T first;
        __builtin_memcpy(&first, &word, sizeof first);
        return first;
    }
    static COMM_ELEMENT Indexed of(Wide value, int32_t index) {
        Indexed pair{};
        __builtin_memcpy(&pair.value_bits, &value, sizeof value);
        __builtin_memcpy(&pair.index_bits, &index, sizeof index);
        return pair;
    }
    [[nodiscard]] COMM_ELEMENT Wide value() const { return first_of<Wide>(value_bits); }
    [[nodiscard]] COMM_ELEMENT int32_t index() const { return first_of<int32_t>(index_bits); }
};

template <comm_dtype_t dtype>
using Compound = std::tuple_element_t<
    dtype - COMM_COMPLEX64,
    std::tuple<Complex<Float32>, Complex<Float64>, Indexed<Integer<int16_t>>, Indexed<Integer<int32_t>>,
               Indexed<Integer<int64_t>>, Indexed<Float32>, Indexed<Float64>>>;

}  // namespace comm::arithmetic
