// The arithmetic of algorithms that work in levels, each of which joins up to `radix` parts.
#pragma once

#include <bit>

#include "lib/reduce/division.hpp"

namespace comm::algorithms {

template <class Integer>
constexpr Integer divide_up(Integer dividend, Integer divisor) {
    return (dividend + divisor - 1) / divisor;
}

// A lone rank has one level too: its operand must still pass through a reduction.
constexpr int levels(int size, int radix) {
    int count = 1;
    for (int joined = radix; joined < size; joined *= radix) ++count;
    return count;
}

// The ranks in a full part of the last level: the largest power of the radix below the size, or 1.
constexpr int top_weight(int size, int radix) {
    int weight = 1;
    while (weight * radix < size) weight *= radix;
    return weight;
}

// Shares an average's division among the levels of a reduction. The last level does it all, except that narrow floats
// are scaled down at every level, by a power of two, so that a partial sum cannot overflow. Every operand of a level
// but the first must be a result of the level before.
class Divisor {
public:
    Divisor(int ranks, bool narrow) : narrow_(narrow) {
        // A sum of so many can pass its type's range by this many powers of two.
        const auto excess = static_cast<unsigned>(std::bit_width(static_cast<unsigned>(ranks)));
        rest_.divisor = static_cast<float>(ranks);
        rest_.excess_bits = static_cast<uint8_t>(std::bit_width((excess - 1) | 1U));
    }

    // For the next level, which joins up to `parts`.
    Division take(int parts, bool last) {
        if (last) return rest_;
        const Division share = part(narrow_ ? std::bit_ceil(static_cast<unsigned>(parts)) : 1);
        rest_.divisor /= share.divisor;
        rest_.end_partial = Division::all;
        return share;
    }
    // For a first stage that joins up to `ranks`, in any number of levels.
    Divisor take_stage(int ranks) {
        Divisor stage = *this;
        stage.rest_ = take(ranks, false);
        return stage;
    }
    // For the last level.
    [[nodiscard]] Division rest() const { return rest_; }

    // For a step of a ring or tree, in which the operands [first, end) come from its earlier steps. Narrow floats
    // never take these.
    [[nodiscard]] Division hop(int first, int end, bool last) const {
        Division share = last ? rest_ : part(1);
        if (share.end_partial != Division::all) {
            share.first_partial = static_cast<uint8_t>(first);
            share.end_partial = static_cast<uint8_t>(end);
        }
        return share;
    }

private:
    [[nodiscard]] Division part(unsigned divisor) const {
        Division share = rest_;
        share.divisor = static_cast<float>(divisor);
        share.complete = false;
        return share;
    }

    Division rest_;
    bool narrow_;
};

}  // namespace comm::algorithms
