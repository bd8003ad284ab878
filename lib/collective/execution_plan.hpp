#pragma once

#include <optional>

#include "lib/collective/slicing.hpp"

namespace comm {

// Whether two blocks begin at the same byte, in a call whose output begins `shift` bytes after its input.
bool coincide(const Block& a, const Block& b, ptrdiff_t shift);

// A schedule, with all that running it needs and that a call can leave for the next one like it.
class ExecutionPlan {
public:
    // Keeps its memory from plan to plan. Call `prepare` once it is written.
    Schedule schedule;
    void prepare(const Plan& plan);

    [[nodiscard]] const char* algorithm() const { return algorithm_; }
    [[nodiscard]] const Slicing& slicing() const { return slicing_; }
    [[nodiscard]] bool grants() const { return grants_; }
    [[nodiscard]] bool mixes_levels() const { return mixes_levels_; }
    // Whether it has one slice, only short blocks, none in scratch, and sends first in every round.
    [[nodiscard]] bool is_short() const { return is_short_; }
    // For each step: whether it is a reduce that overwrites what its round sends, or such a send. The reduce must trail
    // those sends, and they must copy, since with zero copy each rank would wait for the other.
    const std::vector<bool>& overlaps(ptrdiff_t shift);
    // For each step, after `overlaps`: whether its peer may be granted its bytes while the round before still runs.
    [[nodiscard]] bool grants_early(size_t step) const { return grants_early_[step]; }

private:
    void find_early_grants(ptrdiff_t shift);

    const char* algorithm_ = nullptr;
    Slicing slicing_;
    bool grants_ = false;
    bool mixes_levels_ = false;
    bool is_short_ = false;
    ptrdiff_t span_ = 0;  // of the input or output, whichever is longer
    std::vector<bool> overlaps_;
    std::vector<bool> grants_early_;
    std::optional<ptrdiff_t> overlaps_shift_;
};

}  // namespace comm
