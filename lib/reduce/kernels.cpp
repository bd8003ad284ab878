// The kernels of one instruction set, as the table that COMM_KERNELS names. Each makes one pass over its operands.

#include <bit>
#include <utility>

#include "lib/reduce/average.hpp"
#include "lib/reduce/float_mode.hpp"
#include "lib/reduce/lanes.hpp"
#include "lib/reduce/variants.hpp"

namespace comm::arithmetic {
namespace {

using Operands = const std::byte* const*;

// Reduces `lanes` elements at a time. Positions and lengths are in bytes.
template <class Format, comm_op_t op, size_t lanes>
struct Pass {
    using Value = Vector<typename Format::Wide, lanes>;
    using Stored = StoredLanes<Format, lanes>;
    static constexpr size_t element = sizeof(typename Format::Stored);
    static constexpr size_t stride = lanes * element;
    static constexpr size_t unrolled = 8;
    static constexpr size_t tile = 1024 / sizeof(Value);

    // The canonical order of up to `most` operands, in registers. Its branches go the same way for a whole call.
    template <size_t most>
    static COMM_ELEMENT Value few(Operands operands, size_t count, size_t at) {
        if constexpr (most == 1) {
            return load<Format, lanes>(operands[0] + at);
        } else {
            constexpr size_t half = most / 2;
            const Value left = few<half>(operands, count, at);
            return count <= half ? left : combine<Format, op>(left, few<half>(operands + half, count - half, at));
        }
    }

    // Of any number of operands. Taking them a tile at a time keeps many page-aligned ones from evicting each other.
    [[gnu::noinline]] static void many(Operands operands, size_t count, size_t at, Value* values, size_t length) {
        if (count <= unrolled) {
            for (size_t i = 0; i < length; ++i) values[i] = few<unrolled>(operands, count, at + i * stride);
            return;
        }
        const size_t half = std::bit_floor(count - 1);
        Value right[tile];
        many(operands, half, at, values, length);
        many(operands + half, count - half, at, right, length);
        for (size_t i = 0; i < length; ++i) values[i] = combine<Format, op>(values[i], right[i]);
    }

    static COMM_ELEMENT Value one(Operands operands, size_t count, size_t at) {
        if (count == 2) return few<2>(operands, 2, at);
        Value value;
        many(operands, count, at, &value, 1);
        return value;
    }

    [[gnu::noinline]] static Stored average_again(Operands operands, size_t count, size_t at, Division division) {
        const auto operand = [&](size_t index) { return load<Format, lanes>(operands[index] + at); };
        constexpr size_t depth = std::bit_width(size_t{COMM_MAX_RANKS});
        return shorten<Format, lanes>(Average<Format>::template of<depth>(count, division, operand));
    }

    // The result, from the operands' combined `value`. It may read them again.
    static COMM_ELEMENT Stored finish(Value value, Operands operands, size_t count, size_t at, Division division) {
        if constexpr (op == COMM_AVG) value = divide<Format>(value, division.divisor);
        if constexpr (op == COMM_AVG && may_overflow<Format>) {
            if (!in_every_lane(Average<Format>::is_in_range(value))) [[unlikely]] {
                return average_again(operands, count, at, division);
            }
            return encode_number<Format, lanes>(value);
        } else {
            return encode<Format, lanes>(value);
        }
    }

    // Every vector that starts in [at, end).
    static COMM_ELEMENT void sweep(std::byte* out, Operands operands, size_t count, size_t at, size_t end,
                                   Division division) {
        if (count == 2) {
            const std::byte* const pair[] = {operands[0], operands[1]};
            for (; at < end; at += stride) store(out + at, finish(few<2>(pair, 2, at), operands, 2, at, division));
        } else if (count <= unrolled) {
            for (; at < end; at += stride) {
                store(out + at, finish(few<unrolled>(operands, count, at), operands, count, at, division));
            }
        } else {
            while (at < end) {
                const size_t left = (end - at + stride - 1) / stride;
                const size_t length = left < tile ? left : tile;
                Value values[tile];
                many(operands, count, at, values, length);
                for (size_t i = 0; i < length; ++i, at += stride) {
                    store(out + at, finish(values[i], operands, count, at, division));
                }
            }
        }
    }

    // The first and last vectors overlap the others, so that those are aligned and no scalars are left over. They are
    // read first and written last, because `out` may be an operand. There must be at least one whole vector.
    static COMM_ELEMENT void run(std::byte* out, Operands operands, size_t count, size_t bytes, Division division) {
        if constexpr (lanes == 1) {
            sweep(out, operands, count, 0, bytes, division);
        } else {
            const size_t end = bytes - stride;
            const size_t aligned = stride - reinterpret_cast<uintptr_t>(out) % stride / element * element;
            const Stored first = finish(one(operands, count, 0), operands, count, 0, division);
            const Stored last = end == 0 ? first : finish(one(operands, count, end), operands, count, end, division);
            sweep(out, operands, count, aligned, end, division);
            store(out, first);
            store(out + end, last);
        }
    }
};

template <comm_dtype_t dtype, comm_op_t op, size_t lanes>
void run(std::byte* out, std::span<const std::byte* const> operands, size_t count, Division division) {
    constexpr size_t element = size_of(dtype);
    if constexpr (is_floating(dtype)) {
        const DefaultFloatMode mode;
        Pass<FormatIn<dtype, op>, op, lanes>::run(out, operands.data(), operands.size(), count * element, division);
    } else {
        Pass<FormatIn<dtype, op>, op, lanes>::run(out, operands.data(), operands.size(), count * element, division);
    }
}

template <comm_dtype_t dtype, comm_op_t op>
void kernel(std::byte* out, std::span<const std::byte* const> operands, size_t count, Division division) {
    constexpr size_t lanes = vector_bytes / sizeof(typename Format<dtype>::Wide);
    if (count >= lanes) {
        run<dtype, op, lanes>(out, operands, count, division);
    } else if constexpr (vector_bytes == 64) {
        (2 * count >= lanes ? avx2_kernels : portable_kernels)[dtype][op](out, operands, count, division);
    } else if constexpr (vector_bytes == 32) {
        portable_kernels[dtype][op](out, operands, count, division);
    } else {
        run<dtype, op, 1>(out, operands, count, division);
    }
}

// No instruction divides vectors of integers, so the sum is divided in a loop that the compiler may vectorise.
template <comm_dtype_t dtype>
void integer_average(std::byte* out, std::span<const std::byte* const> operands, size_t count, Division division) {
    constexpr size_t element = size_of(dtype);
    COMM_KERNELS[dtype][COMM_SUM](out, operands, count, division);
    const DefaultFloatMode mode;
    for (std::byte* at = out; at != out + count * element; at += element) {
        store(at, divide<Format<dtype>>(load<Format<dtype>, 1>(at), division.divisor));
    }
}

template <comm_dtype_t part, comm_op_t op>
void of_both_parts(std::byte* out, std::span<const std::byte* const> operands, size_t count, Division division) {
    kernel<part, op>(out, operands, 2 * count, division);
}

// The canonical order of one element of each operand.
template <class Element, comm_op_t op>
Element combine_all(Operands operands, size_t count, size_t at) {
    const auto operand = [&](size_t index) {
        Element element;
        __builtin_memcpy(&element, operands[index] + at, sizeof element);
        return element;
    };
    if (count == 1) return operand(0);
    if (count == 2) return Element::template combine<op>(operand(0), operand(1));
    const size_t half = std::bit_floor(count - 1);
    return Element::template combine<op>(combine_all<Element, op>(operands, half, at),
                                         combine_all<Element, op>(operands + half, count - half, at));
}

template <comm_dtype_t dtype, comm_op_t op>
void compound_kernel(std::byte* out, std::span<const std::byte* const> operands, size_t count, Division division) {
    if constexpr (vector_bytes > 16) {
        portable_kernels[dtype][op](out, operands, count, division);
    } else {
        using Element = Compound<dtype>;
        static_assert(sizeof(Element) == size_of(dtype));
        const DefaultFloatMode mode;
        for (size_t at = 0; at < count * sizeof(Element); at += sizeof(Element))
            store(out + at, Element::tidy(combine_all<Element, op>(operands.data(), operands.size(), at)));
    }
}

template <comm_dtype_t dtype, comm_op_t op>
constexpr bool is_defined() {
    switch (class_of(dtype)) {
    case TypeClass::integer: return op < COMM_MINLOC;
    case TypeClass::floating: return op < COMM_BAND;
    case TypeClass::complex: return op == COMM_SUM || op == COMM_PROD || op == COMM_AVG;
    case TypeClass::indexed: return op == COMM_MINLOC || op == COMM_MAXLOC;
    }
    return false;
}

template <comm_dtype_t dtype, comm_op_t op>
constexpr Kernel choose() {
    if constexpr (!is_defined<dtype, op>()) {
        return nullptr;
    } else if constexpr (class_of(dtype) == TypeClass::complex && op != COMM_PROD) {
        return of_both_parts < dtype == COMM_COMPLEX64 ? COMM_FLOAT32 : COMM_FLOAT64, op > ;
    } else if constexpr (!is_scalar(dtype)) {
        return compound_kernel<dtype, op>;
    } else if constexpr (size_of(dtype) == 1 && is_logical(op)) {
        return kernel<COMM_BOOL, comm_op_t{op - COMM_LAND + COMM_BAND}>;
    } else if constexpr (!is_floating(dtype) && op == COMM_AVG) {
        return integer_average<dtype>;
    } else if constexpr (!is_floating(dtype) && std::is_signed_v<typename Format<dtype>::Wide> && op != COMM_MIN &&
                         op != COMM_MAX) {
        return kernel<comm_dtype_t{dtype + 1}, op>;  // the unsigned type of its size gives the same bits
    } else {
        return kernel<dtype, op>;
    }
}

template <comm_dtype_t dtype, int... ops>
constexpr KernelTable::value_type row(std::integer_sequence<int, ops...> /*unused*/) {
    return {choose<dtype, comm_op_t{ops}>()...};
}

template <int... dtypes>
constexpr KernelTable table(std::integer_sequence<int, dtypes...> /*unused*/) {
    return {row<comm_dtype_t{dtypes}>(std::make_integer_sequence<int, op_names.size()>{})...};
}

}  // namespace
}  // namespace comm::arithmetic

constinit const comm::KernelTable comm::COMM_KERNELS =
    arithmetic::table(std::make_integer_sequence<int, type_table.size()>{});
