#pragma once

#include <cstdint>

namespace comm {

// One reduction's part in an average, which may take several. Other operations ignore it.
//
// A partial sum of float32 or float64 travels undivided, so that it keeps its bits. One that is too large for its type
// is then written as a NaN, whose payload holds the rest of the exponent and the leading bits of the mantissa. A
// caller's NaN may have any payload, so a reduction must be told which of its operands are partial sums.
struct Division {
    static constexpr uint8_t all = UINT8_MAX;

    float divisor = 1;          // whole for integers
    uint8_t first_partial = 0;  // the operands in [first_partial, end_partial) are partial sums
    uint8_t end_partial = 0;    // or `all` from the first on
    uint8_t excess_bits = 1;    // of a payload, for the exponent: 1 to 5, and alike in all of an average's reductions
    bool complete = true;       // or else the result is a partial sum
};

}  // namespace comm
