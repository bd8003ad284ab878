// Reductions for the calls that take the caller's function, on elements of any size.
#pragma once

#include <algorithm>
#include <bit>

#include "tests/reference/arithmetic.hpp"

namespace reference {

// An element's first byte has a role of its own, so one that is cut in the wrong place shows. Unless the function is
// commutative, it composes the maps x -> first * x + rest, modulo 256.
struct Function {
    size_t element = 1;
    bool commutative = false;

    // The result points to this.
    [[nodiscard]] comm_reduction_t reduction() const {
        const auto combine = [](void* context, const void* in, void* inout, size_t count) {
            const auto& self = *static_cast<const Function*>(context);
            const size_t alignment = std::min<size_t>(64, size_t{1} << std::countr_zero(self.element));
            if ((reinterpret_cast<uintptr_t>(in) | reinterpret_cast<uintptr_t>(inout)) % alignment != 0) return 1;
            self.apply({static_cast<const std::byte*>(in), count * self.element}, static_cast<std::byte*>(inout));
            return 0;
        };
        return {element, combine, const_cast<Function*>(this), commutative ? 1 : 0};
    }

    // From left to right.
    [[nodiscard]] Bytes reduce(std::span<const Bytes> operands) const {
        Bytes result = operands[0];
        for (Bytes next : operands.subspan(1)) {
            apply(result, next.data());
            result = std::move(next);
        }
        return result;
    }

    // Their first bytes are odd, so that no rank's part is multiplied away.
    [[nodiscard]] Bytes elements(size_t count, std::mt19937_64& random) const {
        Bytes bytes(count * element);
        for (size_t at = 0; at < bytes.size(); ++at)
            bytes[at] = static_cast<std::byte>(random() | (at % element == 0 ? 1U : 0U));
        return bytes;
    }

private:
    void apply(std::span<const std::byte> in, std::byte* inout) const {
        for (size_t first = 0; first < in.size(); first += element) {
            const unsigned factor = commutative ? 1 : std::to_integer<unsigned>(inout[first]);
            for (size_t at = first; at < first + element; ++at) {
                const auto left = std::to_integer<unsigned>(in[at]);
                const auto right = std::to_integer<unsigned>(inout[at]);
                inout[at] = static_cast<std::byte>(at == first ? left * right : left * factor + right);
            }
        }
    }
};

}  // namespace reference
