// Copies and reductions as one GPU thread does them: 16 bytes at a time, striding over the whole grid. The arithmetic
// is the processor's own, so the bits agree. Tests compile this file for the host too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/reduce/average.hpp"

#ifdef __CUDACC__
#define COMM_GPU_INLINE __device__ __forceinline__
#define COMM_GPU_CALLED __device__ __noinline__
#define COMM_UNROLL _Pragma("unroll")
#else
#define COMM_GPU_INLINE inline
#define COMM_GPU_CALLED inline
#define COMM_UNROLL
#endif

namespace comm::gpu_kernels {

using namespace arithmetic;

constexpr size_t most_operands = 1024;

// What one instruction loads or stores.
struct alignas(16) Pack {
    uint32_t words[4];
};

// The packs that are one thread's: `first`, and every `stride` after it.
struct Share {
    size_t first;
    size_t stride;
};

COMM_GPU_INLINE bool fits(const void* address, size_t bytes, size_t alignment) {
    return bytes >= sizeof(Pack) && reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

// A GPU faults on a misaligned access, so these take smaller steps. They touch at most `bytes`.
COMM_GPU_CALLED Pack load_narrowly(const unsigned char* from, size_t bytes) {
    Pack pack{};
    if (fits(from, bytes, sizeof(uint32_t))) {
        COMM_UNROLL for (size_t i = 0; i < 4; ++i) pack.words[i] = reinterpret_cast<const uint32_t*>(from)[i];
    } else {
        COMM_UNROLL for (size_t i = 0; i < sizeof pack; ++i) {
            if (i < bytes) pack.words[i / 4] |= uint32_t{from[i]} << i % 4 * 8;
        }
    }
    return pack;
}

COMM_GPU_CALLED void store_narrowly(unsigned char* to, size_t bytes, Pack pack) {
    if (fits(to, bytes, sizeof(uint32_t))) {
        COMM_UNROLL for (size_t i = 0; i < 4; ++i) reinterpret_cast<uint32_t*>(to)[i] = pack.words[i];
    } else {
        COMM_UNROLL for (size_t i = 0; i < sizeof pack; ++i) {
            if (i < bytes) to[i] = static_cast<unsigned char>(pack.words[i / 4] >> i % 4 * 8);
        }
    }
}

COMM_GPU_INLINE Pack load_pack(const unsigned char* from, size_t bytes) {
    return fits(from, bytes, sizeof(Pack)) ? *reinterpret_cast<const Pack*>(from) : load_narrowly(from, bytes);
}

COMM_GPU_INLINE void store_pack(unsigned char* to, size_t bytes, Pack pack) {
    if (!fits(to, bytes, sizeof(Pack))) return store_narrowly(to, bytes, pack);
    *reinterpret_cast<Pack*>(to) = pack;
}

// Several loads are in flight before the first store, to hide the latency of PCIe and NVLink.
COMM_GPU_INLINE void copy(unsigned char* to, const unsigned char* from, size_t bytes, Share share) {
    constexpr size_t in_flight = 4;
    const size_t step = share.stride * sizeof(Pack);
    for (size_t start = share.first * sizeof(Pack); start < bytes; start += in_flight * step) {
        Pack packs[in_flight]{};
        COMM_UNROLL for (size_t i = 0; i < in_flight; ++i) {
            if (const size_t at = start + i * step; at < bytes) packs[i] = load_pack(from + at, bytes - at);
        }
        COMM_UNROLL for (size_t i = 0; i < in_flight; ++i) {
            if (const size_t at = start + i * step; at < bytes) store_pack(to + at, bytes - at, packs[i]);
        }
    }
}

// The elements of a pack, decoded.
template <class Format>
struct Values {
    using Stored = typename Format::Stored;
    static constexpr size_t count = sizeof(Pack) / sizeof(Stored);
    struct Elements {
        Stored at[count];
    };

    typename Format::Wide at[count];

    static COMM_GPU_INLINE Values decode(Pack pack) {
        const auto elements = reinterpret<Elements>(pack);
        Values values;
        COMM_UNROLL for (size_t i = 0; i < count; ++i) {
            values.at[i] = Format::decode(typename Format::Bits{elements.at[i]});
        }
        return values;
    }

    [[nodiscard]] COMM_GPU_INLINE Pack encode() const {
        Elements elements;
        COMM_UNROLL for (size_t i = 0; i < count; ++i) elements.at[i] = static_cast<Stored>(Format::encode(at[i]));
        return reinterpret<Pack>(elements);
    }

    template <comm_op_t op>
    COMM_GPU_INLINE void follow(const Values& left) {
        COMM_UNROLL for (size_t i = 0; i < count; ++i) at[i] = combine<Format, op>(left.at[i], at[i]);
    }

    // Becomes `left op *this`. Every thread takes the same branch, and one body for all operations keeps the code
    // small.
    COMM_GPU_INLINE void follow(const Values& left, comm_op_t op) {
        if (op == COMM_SUM || op == COMM_AVG) return follow<COMM_SUM>(left);
        if (op == COMM_PROD) return follow<COMM_PROD>(left);
        if (op == COMM_MIN) return follow<COMM_MIN>(left);
        if (op == COMM_MAX) return follow<COMM_MAX>(left);
        if constexpr (!std::is_floating_point_v<typename Format::Wide>) {
            if (op == COMM_BAND) return follow<COMM_BAND>(left);
            if (op == COMM_BOR) return follow<COMM_BOR>(left);
            follow<COMM_BXOR>(left);
        }
    }
};

struct Reduction {
    unsigned char* out;
    const unsigned char* const* operands;
    size_t operand_count;
    size_t bytes;
    Division division;
    comm_op_t op;
};

// Of the pack at `at`, one element at a time, which keeps the thread's stack small.
template <class Format>
COMM_GPU_CALLED Pack average_again(Reduction job, size_t at) {
    using Elements = typename Values<Format>::Elements;
    constexpr size_t depth = 11;
    static_assert(most_operands < size_t{1} << depth);
    Elements result;
    for (size_t i = 0; i < Values<Format>::count; ++i) {
        const auto operand = [&](size_t index) {
            const auto elements = reinterpret<Elements>(load_pack(job.operands[index] + at, job.bytes - at));
            return Format::decode(typename Format::Bits{elements.at[i]});
        };
        const auto bits = Average<Format>::template of<depth>(job.operand_count, job.division, operand);
        result.at[i] = static_cast<typename Format::Stored>(bits);
    }
    return reinterpret<Pack>(result);
}

// The canonical order is that of a binary counter: each finished run of 2^k pairs waits on a stack for its right
// neighbour, and the last pair collects all that wait. Two operands never touch the stack.
template <class Format>
COMM_GPU_CALLED void reduce(Reduction job, Share share) {
    using Partial = Values<Format>;
    constexpr size_t deepest = 9;
    static_assert(most_operands <= size_t{2} << deepest);
    for (size_t at = share.first * sizeof(Pack); at < job.bytes; at += share.stride * sizeof(Pack)) {
        const size_t left = job.bytes - at;
        Partial waiting[deepest];
        size_t depth = 0;
        Partial result;
        for (size_t next = 0;; next += 2) {
            const Pack first = load_pack(job.operands[next] + at, left);
            const bool paired = next + 1 < job.operand_count;
            result = Partial::decode(paired ? load_pack(job.operands[next + 1] + at, left) : first);
            if (paired) result.follow(Partial::decode(first), job.op);
            const bool last = next + 2 >= job.operand_count;
            for (size_t carries = next / 2; last ? depth > 0 : carries % 2 == 1; carries /= 2) {
                result.follow(Partial(waiting[--depth]), job.op);
            }
            if (last) break;
            waiting[depth++] = result;
        }
        if (job.op == COMM_AVG) {
            COMM_UNROLL for (size_t i = 0; i < Partial::count; ++i) {
                result.at[i] = divide<Format>(result.at[i], job.division.divisor);
            }
            if constexpr (may_overflow<Format>) {
                bool in_range = true;
                COMM_UNROLL for (size_t i = 0; i < Partial::count; ++i) {
                    in_range &= Average<Format>::is_in_range(result.at[i]);
                }
                if (!in_range) {
                    store_pack(job.out + at, left, average_again<Format>(job, at));
                    continue;
                }
            }
        }
        store_pack(job.out + at, left, result.encode());
    }
}

template <int candidate = 0>
COMM_GPU_INLINE void reduce_as(comm_dtype_t dtype, const Reduction& job, Share share) {
    if (dtype == candidate) return reduce<Format<comm_dtype_t{candidate}>>(job, share);
    if constexpr (candidate < COMM_FLOAT8_E5M2) reduce_as<candidate + 1>(dtype, job, share);
}

}  // namespace comm::gpu_kernels
