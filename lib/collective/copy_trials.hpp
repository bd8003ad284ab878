#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <map>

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
        const size_t run = std::clamp<size_t>(8 * mib / bytes, 1, 4);
        const size_t turn = record.calls++ % period;
        if (turn == 0) record.least.fill(Duration::max());
        if (turn > 0 && turn <= run * methods) {  // the first may have to fault its pages in
            timed_ = &record.least[(turn - 1) / run];
            spent_ = {};
            return static_cast<CopyMethod>((turn - 1) / run);
        }
        if (turn > 0) record.best = record.fastest();
        return static_cast<size_t>(record.best) < methods ? record.best : CopyMethod::plain;
    }

    [[nodiscard]] bool timing() const { return timed_ != nullptr; }
    void add(Duration spent) { spent_ += spent; }
    // The call could not use the method after all.
    void cancel() { timed_ = nullptr; }
    void end() {
        if (timed_ != nullptr) *timed_ = std::min(*timed_, spent_);
        timed_ = nullptr;
    }

private:
    static constexpr size_t period = 256;

    struct Record {
        size_t calls = 0;
        std::array<Duration, 3> least{};  // by method
        CopyMethod best = CopyMethod::plain;

        [[nodiscard]] CopyMethod fastest() const {
            return static_cast<CopyMethod>(std::ranges::min_element(least) - least.begin());
        }
    };

    std::map<std::pair<size_t, Role>, Record> records_;
    Duration* timed_ = nullptr;
    Duration spent_{};
};

}  // namespace comm
