#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tools/perf/collectives.hpp"

namespace comm::perf {

// The data of one call, and what it must yield, worked out by each rank with no communication.
// Each element is one of a few hundred examples, picked by a hash of its index, so that one out of place shows.
class Check {
public:
    // Every rank gives the same seed.
    Check(const Case& row, const Layout& layout, uint64_t seed);

    // Fills the input, and the rest of the output with what it must not hold afterwards.
    void prepare(std::span<std::byte> input, std::span<std::byte> output) const;

    [[nodiscard]] uint64_t wrong_outputs(std::span<const std::byte> output) const;
    [[nodiscard]] uint64_t changed_inputs(std::span<const std::byte> input) const;

private:
    using Values = std::array<uint64_t, 256>;

    // An endless sequence of elements, from `first` on.
    struct Sequence {
        const Values& values;
        uint64_t seed;
        size_t first;

        [[nodiscard]] uint64_t at(size_t index) const;
    };

    [[nodiscard]] Sequence expected(const Piece& piece) const;
    [[nodiscard]] Sequence own_input() const;
    void fill(std::span<std::byte> bytes, const Sequence& sequence, uint64_t flipped_bits) const;
    [[nodiscard]] uint64_t differences(std::span<const std::byte> bytes, const Sequence& sequence) const;

    const Case& row_;
    const Layout& layout_;
    uint64_t seed_;
    Values inputs_{};   // this rank's; where nothing is reduced, every rank's
    Values results_{};  // of a reduction
};

}  // namespace comm::perf
