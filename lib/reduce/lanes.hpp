// Moves elements between memory and the widest vectors of the instruction set being compiled for.
#pragma once

#include <cstddef>

#include "lib/reduce/arithmetic.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace comm::arithmetic {

template <class Element, size_t lanes>
struct Lanes {
    using Type [[gnu::vector_size(lanes * sizeof(Element))]] = Element;
};
template <class Element>
struct Lanes<Element, 1> {
    using Type = Element;
};
template <class Element, size_t lanes>
using Vector = typename Lanes<Element, lanes>::Type;

template <class Element, class Value>
    requires(!std::is_arithmetic_v<Value>)
struct Reshape<Element, Value> {
    using Type = Vector<Element, sizeof(Value) / sizeof(Value{}[0])>;
};

// Each instruction set has `extend` and `truncate`, between 32-bit lanes and those of 8 or 16 bits, and `all_bits_set`
// for a comparison's result. It may convert float16 itself. Compilers do poorly at these when left to themselves.

#ifdef __AVX512F__

constexpr size_t vector_bytes = 64;
constexpr bool converts_float16 = true;
// The unmasked intrinsics start from an undefined vector, which GCC 12 warns of.
constexpr __mmask16 all = 0xffff;

template <class Narrow>
COMM_ELEMENT auto extend(Narrow bits) {
    if constexpr (sizeof(Narrow) == 16) return _mm512_maskz_cvtepu8_epi32(all, __m128i(bits));
    if constexpr (sizeof(Narrow) == 32) return _mm512_maskz_cvtepu16_epi32(all, __m256i(bits));
}
template <class Narrow>
COMM_ELEMENT auto truncate(Vector<uint32_t, 16> bits) {
    if constexpr (sizeof(Narrow) == 16) return _mm512_maskz_cvtepi32_epi8(all, __m512i(bits));
    if constexpr (sizeof(Narrow) == 32) return _mm512_maskz_cvtepi32_epi16(all, __m512i(bits));
}
COMM_ELEMENT bool all_bits_set(auto mask) { return _mm512_movepi32_mask(__m512i(mask)) == all; }
COMM_ELEMENT auto from_float16(Vector<uint16_t, 16> bits) { return _mm512_maskz_cvtph_ps(all, __m256i(bits)); }
COMM_ELEMENT auto to_float16(Vector<float, 16> value) { return _mm512_maskz_cvtps_ph(all, value, 0); }

#elif defined(__AVX2__)

constexpr size_t vector_bytes = 32;
constexpr bool converts_float16 = true;

template <class Narrow>
COMM_ELEMENT auto extend(Narrow bits) {
    if constexpr (sizeof(Narrow) == 8) return _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(reinterpret<int64_t>(bits)));
    if constexpr (sizeof(Narrow) == 16) return _mm256_cvtepu16_epi32(__m128i(bits));
}
template <class Narrow>
COMM_ELEMENT auto truncate(Vector<uint32_t, 8> bits) {
    const auto both = __m256i(bits);
    const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    if constexpr (sizeof(Narrow) == 8) return _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
    if constexpr (sizeof(Narrow) == 16) return words;
}
COMM_ELEMENT bool all_bits_set(auto mask) { return _mm256_movemask_epi8(__m256i(mask)) == -1; }
COMM_ELEMENT auto from_float16(Vector<uint16_t, 8> bits) { return _mm256_cvtph_ps(__m128i(bits)); }
COMM_ELEMENT auto to_float16(Vector<float, 8> value) { return _mm256_cvtps_ph(value, 0); }

#elif defined(__aarch64__)

constexpr size_t vector_bytes = 16;
constexpr bool converts_float16 = true;

template <class Narrow>
COMM_ELEMENT auto extend(Narrow bits) {
    if constexpr (sizeof(Narrow) == 4)
        return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(reinterpret<uint32_t>(bits)))));
    if constexpr (sizeof(Narrow) == 8) return vmovl_u16(reinterpret<uint16x4_t>(bits));
}
template <class Narrow>
COMM_ELEMENT auto truncate(Vector<uint32_t, 4> bits) {
    return __builtin_convertvector(vmovn_u32(bits), Narrow);
}
COMM_ELEMENT bool all_bits_set(auto mask) { return vminvq_u32(reinterpret<uint32x4_t>(mask)) != 0; }
COMM_ELEMENT auto from_float16(Vector<uint16_t, 4> bits) { return vcvt_f32_f16(reinterpret<float16x4_t>(bits)); }
COMM_ELEMENT auto to_float16(Vector<float, 4> value) { return vcvt_f16_f32(value); }

#else

constexpr size_t vector_bytes = 16;
constexpr bool converts_float16 = false;

template <class Narrow>
COMM_ELEMENT auto extend(Narrow bits) {
    return __builtin_convertvector(__builtin_convertvector(bits, Vector<uint16_t, 4>), Vector<uint32_t, 4>);
}
template <class Narrow>
COMM_ELEMENT auto truncate(Vector<uint32_t, 4> bits) {
    return __builtin_convertvector(__builtin_convertvector(bits, Vector<uint16_t, 4>), Narrow);
}
COMM_ELEMENT bool all_bits_set(auto mask) {
    const auto halves = reinterpret<Vector<int64_t, 2>>(mask);
    return (halves[0] & halves[1]) == -1;
}

#endif

template <class Format, size_t lanes>
COMM_ELEMENT Vector<typename Format::Wide, lanes> load(const std::byte* from) {
    using Bits = Vector<typename Format::Bits, lanes>;
    Vector<typename Format::Stored, lanes> stored;
    __builtin_memcpy(&stored, from, sizeof stored);
    if constexpr (lanes == 1 || sizeof stored == sizeof(Bits)) {
        return Format::decode(Bits(stored));
    } else if constexpr (converts_float16 && std::is_same_v<Format, Float16>) {
        return from_float16(stored);
    } else {
        return Format::decode(reinterpret<Bits>(extend(stored)));
    }
}

template <class Format, size_t lanes>
using StoredLanes = Vector<typename Format::Stored, lanes>;

template <class Format, size_t lanes>
COMM_ELEMENT StoredLanes<Format, lanes> shorten(Vector<typename Format::Bits, lanes> bits) {
    using Stored = StoredLanes<Format, lanes>;
    if constexpr (lanes == 1 || sizeof(Stored) == sizeof bits) {
        return Stored(bits);
    } else {
        return reinterpret<Stored>(truncate<Stored>(bits));
    }
}

template <class Format, size_t lanes>
COMM_ELEMENT StoredLanes<Format, lanes> encode(Vector<typename Format::Wide, lanes> value) {
    if constexpr (lanes > 1 && converts_float16 && std::is_same_v<Format, Float16>) {
        // float32's one NaN converts to float16's.
        return reinterpret<StoredLanes<Format, lanes>>(to_float16(Float32::decode(Float32::encode(value))));
    } else {
        return shorten<Format, lanes>(Format::encode(value));
    }
}

// The same in fewer steps, for floats of 16 bits or more that are known to be no NaN.
template <class Format, size_t lanes>
COMM_ELEMENT StoredLanes<Format, lanes> encode_number(Vector<typename Format::Wide, lanes> value) {
    using Stored = StoredLanes<Format, lanes>;
    if constexpr (sizeof(Stored) == sizeof value) {
        return reinterpret<Stored>(value);
    } else if constexpr (std::is_same_v<Format, BFloat16>) {
        return shorten<Format, lanes>(round_off(reinterpret<Vector<uint32_t, lanes>>(value), 16));
    } else if constexpr (lanes > 1 && converts_float16) {
        return reinterpret<Stored>(to_float16(value));
    } else {
        return encode<Format, lanes>(value);
    }
}

template <class Stored>
COMM_ELEMENT void store(std::byte* to, Stored stored) {
    __builtin_memcpy(to, &stored, sizeof stored);
}

// Whether a comparison holds in every lane.
template <class Mask>
COMM_ELEMENT bool in_every_lane(Mask holds) {
    if constexpr (std::is_same_v<Mask, bool>) {
        return holds;
    } else {
        return all_bits_set(holds);
    }
}

}  // namespace comm::arithmetic
