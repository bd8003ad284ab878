#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "lib/base/clock.hpp"

namespace comm {

// Finds whether the kernel's one copy or two through frames are faster, which depends on the size, the processor, its
// mitigations and where the ranks run. The ranks of a host see the same steps, so they try each way at the same time.
class CopyTrials {
public:
    // Says whether the kernel is to copy for a step whose parts have so many bytes.
    bool begin(size_t bytes, bool personalized) {
        Record& record = records_[std::min<size_t>(std::bit_width(bytes), 31)][personalized ? 1 : 0];
        const unsigned turn = record.steps++ % period;
        if (turn == 0) record.best.fill(Duration::max());
        if (turn >= 2 * run) return record.best[1] < record.best[0];
        timed_ = &record.best[turn / run];
        start_ = Stopwatch::now();
        return turn >= run;
    }
    void cancel() { timed_ = nullptr; }
    // The least time counts, since a step may also wait for a rank that is late.
    void end() {
        if (timed_ != nullptr) *timed_ = std::min(*timed_, Stopwatch::now() - start_);
        timed_ = nullptr;
    }

private:
    static constexpr unsigned run = 4;  // steps in a row, since each leaves the caches in a state of its own
    static constexpr unsigned period = 256;

    struct Record {
        unsigned steps = 0;
        std::array<Duration, 2> best{};  // through frames, and by the kernel
    };

    std::array<std::array<Record, 2>, 32> records_{};
    Duration* timed_ = nullptr;
    Stopwatch::time_point start_;
};

}  // namespace comm
