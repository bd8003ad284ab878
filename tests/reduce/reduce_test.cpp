#include <doctest/doctest.h>

#include <algorithm>
#include <cfenv>
#include <cmath>

#include "lib/reduce/variants.hpp"
#include "tests/reference/arithmetic.hpp"

namespace {

using reference::Bytes;

void in_default_mode(comm::Kernel kernel, std::byte* out, std::span<const std::byte* const> operands, size_t count,
                     comm::Division division) {
    kernel(out, operands, count, division);
}

// Rounds upward, flushes subnormals to zero and, where the processor can, traps.
void in_hostile_mode(comm::Kernel kernel, std::byte* out, std::span<const std::byte* const> operands, size_t count,
                     comm::Division division) {
    std::feclearexcept(FE_ALL_EXCEPT);
    std::fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_OVERFLOW);
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr\n orr %0, %0, #0x1000000\n msr fpcr, %0" : "+r"(mode));
#endif
    kernel(out, operands, count, division);
    const volatile float tiny = 1e-20F;
    const volatile float rounded = 1 + tiny;
    std::fesetenv(FE_DFL_ENV);
    REQUIRE_MESSAGE(rounded > 1, "the caller's mode was not restored");
}

// Runs every variant, `piece` elements at a time, into a buffer `shift` bytes off alignment, apart and in place.
void check(comm_dtype_t dtype, comm_op_t op, const std::vector<Bytes>& operands, float divisor,
           std::initializer_list<size_t> pieces, size_t shift = 0, decltype(in_default_mode) call = in_default_mode) {
    const Bytes expected = reference::reduce(dtype, op, operands, divisor);
    const size_t size = reference::size_of(dtype);
    const size_t count = expected.size() / size;
    for (const auto& [variant, kernels] : comm::kernel_variants()) {
        for (const size_t piece : pieces) {
            for (const bool in_place : {false, true}) {
                Bytes memory(shift + expected.size() + 64, std::byte{0xa5});
                const auto out = std::span(memory).subspan(shift, expected.size());
                std::vector<const std::byte*> pointers(operands.size());
                std::ranges::transform(operands, pointers.begin(), [](const Bytes& bytes) { return bytes.data(); });
                if (in_place) {
                    std::ranges::copy(operands[shift % operands.size()], out.begin());
                    pointers[shift % operands.size()] = out.data();
                }
                for (size_t done = 0; done == 0 || done < count; done += piece) {
                    const size_t now = std::min(piece, count - done);
                    call((*kernels)[dtype][op], out.data() + done * size, pointers, now, {divisor});
                    for (auto& pointer : pointers) pointer += now * size;
                }
                std::string wrong = reference::difference(dtype, out, expected);
                if (Bytes(memory.begin(), memory.end() - std::ssize(out) - 64) != Bytes(shift, std::byte{0xa5}) ||
                    Bytes(memory.end() - 64, memory.end()) != Bytes(64, std::byte{0xa5})) {
                    wrong = "wrote outside its output";
                }
                REQUIRE_MESSAGE(wrong.empty(), std::string(variant), " ", reference::name_of(op), " of ",
                                operands.size(), " x ", reference::name_of(dtype), " by ", piece, ": ", wrong);
            }
        }
    }
}

constexpr size_t whole = 1 << 30;

std::vector<Bytes> awkward_operands(comm_dtype_t dtype, size_t operands, size_t count) {
    std::mt19937_64 random(operands * 1000 + count);
    std::vector<Bytes> all(operands);
    for (Bytes& bytes : all) bytes = reference::awkward_elements(dtype, count, random);
    return all;
}

template <class Function>
Bytes tabulate(comm_dtype_t dtype, size_t count, Function bits_at) {
    Bytes bytes(count * reference::size_of(dtype));
    for (size_t i = 0; i < count; ++i) reference::set_element(dtype, bytes, i, bits_at(i));
    return bytes;
}

uint64_t result_of(comm_dtype_t dtype, comm_op_t op, std::initializer_list<uint64_t> elements) {
    std::vector<const std::byte*> operands;
    for (const uint64_t& bits : elements) operands.push_back(reinterpret_cast<const std::byte*>(&bits));
    uint64_t out = 0;
    comm::find_kernel(dtype, op)(reinterpret_cast<std::byte*>(&out), operands, 1,
                                 {static_cast<float>(elements.size())});
    return out;
}

}  // namespace

TEST_CASE("results that can be worked out on paper") {
    CHECK(result_of(COMM_INT8, COMM_SUM, {0x7f, 1}) == 0x80);
    CHECK(result_of(COMM_INT8, COMM_AVG, {0xfb, 0}) == 0xfe);  // -5 / 2
    CHECK(result_of(COMM_BOOL, COMM_BAND, {2, 4}) == 1);
    CHECK(result_of(COMM_BOOL, COMM_SUM, {0x80, 0x80}) == 1);
    CHECK(result_of(COMM_FLOAT32, COMM_MIN, {0, 0x80000000}) == 0x80000000);
    CHECK(result_of(COMM_FLOAT32, COMM_MAX, {0x80000000, 0}) == 0);
    CHECK(result_of(COMM_FLOAT32, COMM_MAX, {0x7f800000, 0xffc00123}) == 0x7fc00000);
    CHECK(result_of(COMM_BFLOAT16, COMM_SUM, {0x4380, 0x3f80}) == 0x4380);          // 256 + 1 is a tie
    CHECK(result_of(COMM_BFLOAT16, COMM_SUM, {0x4380, 0x3f80, 0x3f80}) == 0x4381);  // rounded once
    CHECK(result_of(COMM_FLOAT16, COMM_SUM, {0x7bff, 0x7bff}) == 0x7c00);
    CHECK(result_of(COMM_FLOAT16, COMM_AVG, {0x7bff, 0x7bff}) == 0x7bff);
    CHECK(result_of(COMM_FLOAT8_E4M3, COMM_SUM, {0x7e, 0x7e}) == 0x7e);
    CHECK(result_of(COMM_FLOAT8_E5M2, COMM_PROD, {0xfb, 0x7b}) == 0xfb);
    CHECK(result_of(COMM_INT32, COMM_LAND, {0x100, 0x80000000}) == 1);
    CHECK(result_of(COMM_INT16, COMM_LXOR, {2, 4, 8}) == 1);
    CHECK(result_of(COMM_COMPLEX64, COMM_PROD, {0x3f800000'00000000, 0x3f800000'00000000}) == 0xbf800000);  // i * i
    CHECK(result_of(COMM_INT16_INDEX, COMM_MINLOC, {0x9'1234ffff, 0x1'00000000, 0x7'5678ffff}) == 0x7'0000ffff);
    CHECK(result_of(COMM_FLOAT32_INDEX, COMM_MAXLOC, {0x5'00000000, 0x3'80000000}) == 0x3'00000000);  // zeros tie
    CHECK(result_of(COMM_FLOAT32_INDEX, COMM_MINLOC, {0x1'ff800000, 0x2'ffc00123}) == 0x2'7fc00000);
    CHECK(reference::decode(COMM_FLOAT8_E4M3, 0x7e) == 448);
    CHECK(reference::decode(COMM_FLOAT8_E5M2, 0x7b) == 57344);
    CHECK(reference::decode(COMM_FLOAT16, 1) == std::ldexp(1, -24));
}

TEST_CASE("an operation has a kernel for just the types on which it is defined") {
    auto defined = reference::other_reductions();
    for (const auto dtype : reference::all_types()) {
        for (const auto op : reference::operations_on(dtype)) defined.emplace_back(dtype, op);
    }
    for (int dtype = 0; dtype <= COMM_FLOAT64_INDEX; ++dtype) {
        for (int op = 0; op <= COMM_MAXLOC; ++op) {
            const std::pair pair{comm_dtype_t{dtype}, comm_op_t{op}};
            CHECK((comm::find_kernel(pair.first, pair.second) != nullptr) == (std::ranges::count(defined, pair) == 1));
        }
    }
}

TEST_CASE("logical operations, complex numbers and values with an index are right, in any floating-point mode") {
    for (const auto& [dtype, op] : reference::other_reductions()) {
        for (const size_t operands : {1U, 2U, 3U, 7U, 13U}) {
            check(dtype, op, awkward_operands(dtype, operands, 211), static_cast<float>(operands), {1, 9, whole},
                  operands, in_hostile_mode);
        }
    }
}

TEST_CASE("any number of operands is combined in the canonical order") {
    for (const auto dtype : reference::all_types()) {
        for (const size_t operands : {1U, 2U, 3U, 4U, 5U, 6U, 7U, 8U, 9U, 13U, 16U, 17U, 33U, 70U}) {
            const auto data = awkward_operands(dtype, operands, operands == 13 ? 2500 : 211);
            for (const auto op : reference::operations_on(dtype)) {
                check(dtype, op, data, static_cast<float>(operands), {1, whole}, operands);
            }
        }
    }
}

TEST_CASE("any count and alignment is right, and nothing else is written") {
    for (const auto dtype : reference::all_types()) {
        for (size_t count = 0; count <= 130; ++count) {
            const auto ops = reference::operations_on(dtype);
            check(dtype, ops[count % ops.size()], awkward_operands(dtype, 2, count), 2, {whole}, count * 7 % 64);
            check(dtype, COMM_SUM, awkward_operands(dtype, 3, count), 3, {whole}, count * 5 % 64);
        }
    }
}

TEST_CASE("every pair of 8-bit elements is right") {
    for (const auto dtype : {COMM_INT8, COMM_UINT8, COMM_BOOL, COMM_FLOAT8_E4M3, COMM_FLOAT8_E5M2}) {
        const std::vector pairs{tabulate(dtype, 65536, [](size_t i) { return i / 256; }),
                                tabulate(dtype, 65536, [](size_t i) { return i % 256; })};
        for (const auto op : reference::operations_on(dtype)) check(dtype, op, pairs, 3, {3, whole});
    }
}

TEST_CASE("every 16-bit float survives conversion, and rounds to nearest even at, above and below each tie") {
    for (const auto dtype : {COMM_FLOAT16, COMM_BFLOAT16}) {
        const Bytes all = tabulate(dtype, 65536, [](size_t i) { return i; });
        const Bytes next = tabulate(dtype, 65536, [](size_t i) { return i + 1; });
        check(dtype, COMM_SUM, {all}, 1, {3, whole});
        for (const float divisor : {2.0F, 2 - 0x1p-22F, 2 + 0x1p-21F}) {
            check(dtype, COMM_AVG, {all, next}, divisor, {3, whole});
        }
    }
}

TEST_CASE("an integer average truncates, even over more ranks than the type can count") {
    for (const auto dtype : reference::all_types()) {
        if (reference::is_float(dtype)) continue;
        for (const int ranks : {1, 3, 7, 49, 255, 300, 65535, 65536}) {
            check(dtype, COMM_AVG, awkward_operands(dtype, 2, 500), static_cast<float>(ranks), {whole});
        }
    }
}

TEST_CASE("the caller's floating-point mode changes nothing, and is kept") {
    for (const auto dtype : reference::all_types()) {
        for (const auto op : reference::operations_on(dtype)) {
            const float divisor = reference::is_float(dtype) ? 0.7F : 3;
            check(dtype, op, awkward_operands(dtype, 3, 200), divisor, {1, whole}, 0, in_hostile_mode);
        }
    }
}
