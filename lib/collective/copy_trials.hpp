#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>
#include <utility>

#include "lib/base/bytes.hpp"
#include "lib/base/clock.hpp"

namespace comm {

// How a call copies its long blocks.
enum class CopyMethod : uint8_t {
    plain,        // through frames, with streaming stores where they seem to pay
    prefetching,  // through frames, asking for both sides' lines ahead
    kernel,       // once, from the peer's own memory
};

// Finds the fastest method, which depends on the size, the processor, the kernel and where the ranks run. The ranks of
// a host see the same calls, so they try each method at the same time. Only time spent working counts, since a call may
// also wait for a rank that is late.
class CopyTrials {
public:
    // What sets calls apart, beside their size.
    struct Role {
        bool writes;
        bool reads;
        bool reduces;
        bool has_parts;

        auto operator<=>(const Role&) const = default;
    };

    // Begins a call that moves about so many bytes on the host, and that can use the first so many methods.
    CopyMethod begin(size_t bytes, Role role, size_t methods) {
        Record& record = records_[{static_cast<size_t>(std::bit_width(bytes)), role}];
        // Several calls in a row, since each method leaves the caches in a state of its own. Long calls outlast that.
        const size_t run = std::clamp<size_t>(64 * mib / bytes, 1, 4);
        const size_t call = record.calls++;
        const size_t turn = call % (call < 2 * first_period ? first_period : period);
        if (turn == 0) record.earlier = std::exchange(record.latest, untried);
        if (turn > 0 && turn <= run * methods) {  // the first may have to fault its pages in
            timed_ = &record.latest[(turn - 1) / run];
            spent_ = {};
            record.by_kernel.reset();
            return static_cast<CopyMethod>((turn - 1) / run);
        }
        const CopyMethod through_frames = record.fastest(all_methods - 1);
        if (methods < all_methods) return through_frames;
        settled_ = &record;
        const bool by_kernel = record.by_kernel.value_or(record.fastest(all_methods) == CopyMethod::kernel);
        return by_kernel ? CopyMethod::kernel : through_frames;
    }

    // The kernel moves a writer's work to its readers, so one who differs from the others does both shares. All
    // therefore do as the host's first rank is seen to, in the first step of a call that had the choice.
    void follow(bool by_kernel) {
        if (settled_ != nullptr) std::exchange(settled_, nullptr)->by_kernel = by_kernel;
    }

    [[nodiscard]] bool timing() const { return timed_ != nullptr; }
    void add(Duration spent) { spent_ += spent; }
    // The call could not use the method after all.
    void cancel() { timed_ = nullptr; }
    void end() {
        if (timed_ != nullptr) *timed_ = std::min(*timed_, spent_);
        timed_ = nullptr;
        settled_ = nullptr;
    }

    static constexpr size_t all_methods = 3;

private:
    using Times = std::array<Duration, all_methods>;

    static constexpr Times untried{Duration::max(), Duration::max(), Duration::max()};
    // An interrupt can spoil any trial, so the last two count, and the second comes soon.
    static constexpr size_t first_period = 32;
    static constexpr size_t period = 256;

    struct Record {
        size_t calls = 0;
        Times latest = untried;
        Times earlier = untried;
        std::optional<bool> by_kernel;  // whether the first rank has copied so since the last trial

        [[nodiscard]] CopyMethod fastest(size_t methods) const {
            const auto least = [this](size_t method) { return std::min(latest[method], earlier[method]); };
            size_t best = 0;
            for (size_t method = 1; method < methods; ++method) best = least(method) < least(best) ? method : best;
            return static_cast<CopyMethod>(best);
        }
    };

    std::map<std::pair<size_t, Role>, Record> records_;
    Duration* timed_ = nullptr;
    Record* settled_ = nullptr;  // of this call, if it could use the kernel and is no trial
    Duration spent_{};
};

}  // namespace comm
