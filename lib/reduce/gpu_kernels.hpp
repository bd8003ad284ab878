// Copies and reductions as one GPU thread does them, 16 bytes at a time. The arithmetic is the processor's own, so the
// bits agree. Every load and store goes through `Memory` (see lib/gpu/cuda/kernel.cu), so that tests can run this file
// on the host and watch them.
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

constexpr uint32_t most_operands = 1024;

// What one instruction loads or stores.
struct alignas(16) Pack {
    uint32_t words[4];
};

// Two *packets*, each of which is written and read whole: four bytes of data, and the epoch that says they are there.
struct alignas(16) Packets {
    uint64_t words[2];
};

// The bytes of a transfer: rows of one width, of which the last may be shorter.
struct Tile {
    uint32_t rows;
    uint32_t width;
    uint32_t last;

    [[nodiscard]] COMM_ELEMENT uint32_t packs_per_row() const { return (width + 15) / 16; }
    [[nodiscard]] COMM_ELEMENT uint32_t packs() const { return (rows - 1) * packs_per_row() + (last + 15) / 16; }
};

// Where a tile lies.
struct View {
    unsigned char* start;
    uint32_t pitch;  // from row to row
    // Unless it is 0, a source is multiplied by the weight, and a target is written as packets with this epoch.
    uint32_t mode;
};

// Combines its sources in the canonical order, or copies its one source, into each of its targets.
struct Transfer {
    const View* views;  // the sources, then the targets
    uint64_t weight;    // in its first bytes
    Division division;
    Tile tile;
    uint16_t sources;
    uint8_t targets;
    bool reduces;
    uint8_t dtype;
    uint8_t op;
};

// The packs that are one thread's: `first`, and every `stride` after it.
struct Share {
    uint32_t first;
    uint32_t stride;
};

// One pack of a tile.
struct Place {
    COMM_GPU_INLINE Place(const Tile& tile, uint32_t pack)
        : index(pack),
          row(tile.rows == 1 ? 0 : pack / tile.packs_per_row()),
          column((pack - row * tile.packs_per_row()) * 16),
          bytes((row + 1 == tile.rows ? tile.last : tile.width) - column) {}

    [[nodiscard]] COMM_GPU_INLINE unsigned char* in(const View& view) const {
        return view.start + (uint64_t{row} * view.pitch + column);
    }

    uint32_t index;
    uint32_t row;
    uint32_t column;
    uint32_t bytes;  // to the end of its row
};

COMM_GPU_INLINE bool fits(const void* address, size_t bytes, size_t alignment) {
    return bytes >= sizeof(Pack) && reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

// A GPU faults on a misaligned access, so these take smaller steps. They touch at most `bytes`.
template <class Memory>
COMM_GPU_CALLED Pack load_narrowly(const unsigned char* from, size_t bytes) {
    Pack pack{};
    if (fits(from, bytes, sizeof(uint32_t))) {
        COMM_UNROLL for (size_t i = 0; i < 4; ++i) {
            pack.words[i] = Memory::load(reinterpret_cast<const uint32_t*>(from)[i]);
        }
    } else {
        COMM_UNROLL for (size_t i = 0; i < sizeof pack; ++i) {
            if (i < bytes) pack.words[i / 4] |= uint32_t{Memory::load(from[i])} << i % 4 * 8;
        }
    }
    return pack;
}

template <class Memory>
COMM_GPU_CALLED void store_narrowly(unsigned char* to, size_t bytes, Pack pack) {
    if (fits(to, bytes, sizeof(uint32_t))) {
        COMM_UNROLL for (size_t i = 0; i < 4; ++i) Memory::store(reinterpret_cast<uint32_t*>(to)[i], pack.words[i]);
    } else {
        COMM_UNROLL for (size_t i = 0; i < sizeof pack; ++i) {
            if (i < bytes) Memory::store(to[i], static_cast<unsigned char>(pack.words[i / 4] >> i % 4 * 8));
        }
    }
}

template <class Memory>
COMM_GPU_INLINE Pack load_pack(const unsigned char* from, size_t bytes) {
    if (!fits(from, bytes, sizeof(Pack))) return load_narrowly<Memory>(from, bytes);
    return Memory::load(*reinterpret_cast<const Pack*>(from));
}

template <class Memory>
COMM_GPU_INLINE void store_pack(unsigned char* to, size_t bytes, Pack pack) {
    if (!fits(to, bytes, sizeof(Pack))) return store_narrowly<Memory>(to, bytes, pack);
    Memory::store(*reinterpret_cast<Pack*>(to), pack);
}

// The first halves of all of a tile's packs come before the second halves, so that a warp writes whole lines.
template <class Memory>
COMM_GPU_INLINE void write_packets(Packets* area, uint32_t packs, uint32_t index, Pack pack, uint32_t epoch) {
    const uint64_t stamp = uint64_t{epoch} << 32;
    Memory::write(area[index], Packets{{stamp | pack.words[0], stamp | pack.words[1]}});
    Memory::write(area[packs + index], Packets{{stamp | pack.words[2], stamp | pack.words[3]}});
}

// Says whether all four have come.
template <class Memory>
COMM_GPU_INLINE bool read_packets(const Packets* area, uint32_t packs, uint32_t index, Pack& pack, uint32_t epoch) {
    const Packets halves[] = {Memory::read(area[index]), Memory::read(area[packs + index])};
    bool whole = true;
    COMM_UNROLL for (size_t i = 0; i < 4; ++i) {
        const uint64_t word = halves[i / 2].words[i % 2];
        pack.words[i] = static_cast<uint32_t>(word);
        whole &= word >> 32 == epoch;
    }
    return whole;
}

template <class Memory>
COMM_GPU_INLINE void store_result(const View& target, const Tile& tile, const Place& at, Pack pack) {
    if (target.mode == 0) return store_pack<Memory>(at.in(target), at.bytes, pack);
    write_packets<Memory>(reinterpret_cast<Packets*>(target.start), tile.packs(), at.index, pack, target.mode);
}

// Several loads are in flight before the first store, to hide the latency of memory.
template <class Memory>
COMM_GPU_CALLED void copy(const Transfer& job, Share share) {
    constexpr uint32_t in_flight = 4;
    const Tile tile = job.tile;
    const View source = job.views[0];
    for (uint32_t start = share.first; start < tile.packs(); start += in_flight * share.stride) {
        Pack packs[in_flight]{};
        COMM_UNROLL for (uint32_t i = 0; i < in_flight; ++i) {
            const Place at(tile, start + i * share.stride);
            if (at.index < tile.packs()) packs[i] = load_pack<Memory>(at.in(source), at.bytes);
        }
        for (uint32_t number = 1; number <= job.targets; ++number) {
            const View target = job.views[number];
            COMM_UNROLL for (uint32_t i = 0; i < in_flight; ++i) {
                const Place at(tile, start + i * share.stride);
                if (at.index < tile.packs()) store_result<Memory>(target, tile, at, packs[i]);
            }
        }
    }
}

// The elements of a pack, decoded.
template <class Format>
struct Scalars {
    using Stored = typename Format::Stored;
    static constexpr bool floating = std::is_floating_point_v<typename Format::Wide>;
    static constexpr size_t count = sizeof(Pack) / sizeof(Stored);
    struct Elements {
        Stored at[count];
    };

    typename Format::Wide at[count];

    static COMM_GPU_INLINE Scalars decode(Pack pack, comm_op_t op) {
        const auto elements = reinterpret<Elements>(pack);
        Scalars values;
        COMM_UNROLL for (size_t i = 0; i < count; ++i) {
            const typename Format::Bits bits{elements.at[i]};
            values.at[i] = Format::decode(bits);
            if constexpr (std::is_unsigned_v<typename Format::Wide>) {
                if (op >= COMM_LAND) values.at[i] = Truth<Stored>::decode(bits);
            }
        }
        return values;
    }

    [[nodiscard]] COMM_GPU_INLINE Pack encode() const {
        Elements elements;
        COMM_UNROLL for (size_t i = 0; i < count; ++i) elements.at[i] = static_cast<Stored>(Format::encode(at[i]));
        return reinterpret<Pack>(elements);
    }

    template <comm_op_t op>
    COMM_GPU_INLINE void follow(const Scalars& left) {
        COMM_UNROLL for (size_t i = 0; i < count; ++i) at[i] = combine<Format, op>(left.at[i], at[i]);
    }

    // Becomes `left op *this`. Every thread takes the same branch, and one body for all operations keeps the code
    // small.
    COMM_GPU_INLINE void follow(const Scalars& left, comm_op_t op) {
        if (op == COMM_SUM || op == COMM_AVG) return follow<COMM_SUM>(left);
        if (op == COMM_PROD) return follow<COMM_PROD>(left);
        if (op == COMM_MIN) return follow<COMM_MIN>(left);
        if (op == COMM_MAX) return follow<COMM_MAX>(left);
        if constexpr (!floating) {
            if (op == COMM_BAND || op == COMM_LAND) return follow<COMM_BAND>(left);
            if (op == COMM_BOR || op == COMM_LOR) return follow<COMM_BOR>(left);
            follow<COMM_BXOR>(left);
        }
    }

    // Each product is rounded to the type.
    static COMM_GPU_CALLED Pack weigh(Pack pack, uint64_t weight) {
        Scalars values = decode(pack, COMM_PROD);
        const auto factor = Format::decode(typename Format::Bits{static_cast<Stored>(weight)});
        COMM_UNROLL for (size_t i = 0; i < count; ++i) values.at[i] = combine<Format, COMM_PROD>(values.at[i], factor);
        return values.encode();
    }

    // Of a sum, one element at a time, which keeps the thread's stack small.
    template <class Memory>
    static COMM_GPU_CALLED Pack average_again(const Transfer& job, Place place) {
        constexpr size_t depth = 11;
        static_assert(most_operands < size_t{1} << depth);
        Elements result;
        for (size_t i = 0; i < count; ++i) {
            const auto operand = [&](size_t index) {
                const auto elements = reinterpret<Elements>(load_pack<Memory>(place.in(job.views[index]), place.bytes));
                return Format::decode(typename Format::Bits{elements.at[i]});
            };
            result.at[i] = static_cast<Stored>(Average<Format>::template of<depth>(job.sources, job.division, operand));
        }
        return reinterpret<Pack>(result);
    }

    template <class Memory>
    COMM_GPU_INLINE Pack finish(const Transfer& job, const Place& place, comm_op_t op) {
        if (op != COMM_AVG) return encode();
        COMM_UNROLL for (size_t i = 0; i < count; ++i) at[i] = divide<Format>(at[i], job.division.divisor);
        if constexpr (may_overflow<Format>) {
            bool in_range = true;
            COMM_UNROLL for (size_t i = 0; i < count; ++i) in_range &= Average<Format>::is_in_range(at[i]);
            if (!in_range) return average_again<Memory>(job, place);
        }
        return encode();
    }
};

// The same for elements of two scalars, which take these two operations.
template <class Element, comm_op_t first_op, comm_op_t second_op>
struct Compounds {
    static constexpr size_t count = sizeof(Pack) / sizeof(Element);

    Element at[count];

    static COMM_GPU_INLINE Compounds decode(Pack pack, comm_op_t /*op*/) { return reinterpret<Compounds>(pack); }
    static COMM_GPU_INLINE Pack weigh(Pack pack, uint64_t /*none takes a weight*/) { return pack; }

    COMM_GPU_INLINE void follow(const Compounds& left, comm_op_t op) {
        COMM_UNROLL for (size_t i = 0; i < count; ++i) {
            at[i] = op == first_op ? Element::template combine<first_op>(left.at[i], at[i])
                                   : Element::template combine<second_op>(left.at[i], at[i]);
        }
    }

    template <class Memory>
    COMM_GPU_INLINE Pack finish(const Transfer& /*job*/, const Place& /*place*/, comm_op_t /*op*/) {
        COMM_UNROLL for (size_t i = 0; i < count; ++i) at[i] = Element::tidy(at[i]);
        return reinterpret<Pack>(*this);
    }
};

// The canonical order is that of a binary counter: each finished run of 2^k pairs waits on a stack for its right
// neighbour, and the last pair collects all that wait. Two operands never touch the stack. The next pair is loaded
// while one is combined.
template <class Memory, class Values>
COMM_GPU_CALLED void reduce(const Transfer& job, Share share) {
    constexpr size_t deepest = 9;
    static_assert(most_operands <= size_t{2} << deepest);
    const Tile tile = job.tile;
    const View* const views = job.views;
    const uint32_t sources = job.sources;
    const auto op = static_cast<comm_op_t>(job.op);
    Pack ahead[2]{};
    const auto fetch = [&](uint32_t pack, uint32_t first) {
        const Place at(tile, pack);
        COMM_UNROLL for (uint32_t i = 0; i < 2; ++i) {
            if (pack < tile.packs() && first + i < sources)
                ahead[i] = load_pack<Memory>(at.in(views[first + i]), at.bytes);
        }
    };
    const auto decode = [&](Pack pack, uint32_t source) {
        return Values::decode(views[source].mode == 0 ? pack : Values::weigh(pack, job.weight), op);
    };

    fetch(share.first, 0);
    for (uint32_t pack = share.first; pack < tile.packs(); pack += share.stride) {
        Values waiting[deepest];
        size_t depth = 0;
        Values result;
        for (uint32_t next = 0;; next += 2) {
            const Pack first = ahead[0];
            const Pack second = ahead[1];
            const bool paired = next + 1 < sources;
            const bool last = next + 2 >= sources;
            fetch(last ? pack + share.stride : pack, last ? 0 : next + 2);
            result = decode(paired ? second : first, paired ? next + 1 : next);
            if (paired) result.follow(decode(first, next), op);
            for (uint32_t carries = next / 2; last ? depth > 0 : carries % 2 == 1; carries /= 2) {
                result.follow(Values(waiting[--depth]), op);
            }
            if (last) break;
            waiting[depth++] = result;
        }
        const Place at(tile, pack);
        const Pack encoded = result.template finish<Memory>(job, at, op);
        for (uint32_t i = 0; i < job.targets; ++i) store_result<Memory>(views[sources + i], tile, at, encoded);
    }
}

// The type as which the GPU takes a reduction: only a product needs to know a complex number from two real ones, and
// the logical operations need no sign.
constexpr comm_dtype_t reduced_as(comm_dtype_t dtype, comm_op_t op) {
    if (dtype == COMM_COMPLEX64 && op != COMM_PROD) return COMM_FLOAT32;
    if (dtype == COMM_COMPLEX128 && op != COMM_PROD) return COMM_FLOAT64;
    return is_logical(op) && dtype < COMM_BOOL ? static_cast<comm_dtype_t>(dtype | 1) : dtype;
}

// A reduction on one of the types from `candidate` to `last`.
template <class Memory, int candidate, int last>
COMM_GPU_INLINE void reduce_as(const Transfer& job, Share share) {
    constexpr comm_dtype_t dtype{candidate};
    if (job.dtype != candidate) {
        if constexpr (candidate < last) reduce_as<Memory, candidate + 1, last>(job, share);
    } else if constexpr (dtype < COMM_COMPLEX64) {
        reduce<Memory, Scalars<Format<dtype>>>(job, share);
    } else if constexpr (dtype < COMM_INT16_INDEX) {
        reduce<Memory, Compounds<Compound<dtype>, COMM_PROD, COMM_PROD>>(job, share);
    } else {
        reduce<Memory, Compounds<Compound<dtype>, COMM_MINLOC, COMM_MAXLOC>>(job, share);
    }
}

template <class Memory>
COMM_GPU_CALLED void transfer(const Transfer& job, Share share) {
    job.reduces ? reduce_as<Memory, COMM_INT8, COMM_FLOAT64_INDEX>(job, share) : copy<Memory>(job, share);
}

}  // namespace comm::gpu_kernels
