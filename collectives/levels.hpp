// The arithmetic of algorithms that work in levels, each of which joins up to `radix` parts.
#pragma once

#include <bit>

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
// are scaled down at every level, by a power of two, so that a partial sum cannot overflow.
class Divisor {
public:
    Divisor(double total, bool narrow) : left_(total), narrow_(narrow) {}

    // For the next level, which joins up to `parts`.
    double take(int parts, bool last) {
        if (last) return left_;
        const double share = narrow_ ? std::bit_ceil(static_cast<unsigned>(parts)) : 1;
        left_ /= share;
        return share;
    }
    // For a first stage that joins up to `ranks`, in any number of levels.
    Divisor take_stage(int ranks) { return {take(ranks, false), narrow_}; }

    [[nodiscard]] double left() const { return left_; }

private:
    double left_;
    bool narrow_;
};

}  // namespace comm::algorithms
