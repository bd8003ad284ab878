#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "lib/gpu/kernel/layout.hpp"

namespace comm::gpu {

// Words that a kernel reads or writes.
inline uint64_t hear(const uint64_t& word) {
    return std::atomic_ref(const_cast<uint64_t&>(word)).load(std::memory_order_acquire);
}
inline void tell(uint64_t& word, uint64_t value) { std::atomic_ref(word).store(value, std::memory_order_release); }

// What a communicator's kernels say of themselves. The host follows them launch by launch, and may be many behind.
class Monitor {
public:
    explicit Monitor(kernel::PinnedState& pinned) : pinned_(pinned) {}

    [[nodiscard]] kernel::PinnedState& pinned() const { return pinned_; }

    // From any thread.
    [[nodiscard]] uint64_t ended_launches() const { return hear(pinned_.finished) / 2; }
    [[nodiscard]] bool has_failed() const { return hear(pinned_.finished) % 2 == 1; }
    [[nodiscard]] uint64_t retired_launches() const { return hear(pinned_.retired); }
    // Which graph a launch is from, or 0, once its stream has reached it.
    [[nodiscard]] std::optional<uint32_t> recording_of(uint64_t launch) const {
        const uint64_t entry = hear(pinned_.log[launch % kernel::PinnedState::log_size]);
        const auto recording = static_cast<uint32_t>(entry);
        return entry == kernel::PinnedState::entry(launch, recording) ? std::optional(recording) : std::nullopt;
    }

    // The rest is about the launch after the retired ones.
    void begin(unsigned lanes) { lanes_ = std::span(pinned_.lanes).first(lanes); }
    void retire() { tell(pinned_.retired, retired_launches() + 1); }

    [[nodiscard]] bool has_succeeded() const {
        const uint64_t finished = hear(pinned_.finished);
        return finished % 2 == 0 && finished / 2 > retired_launches();
    }
    // What all its lanes have finished.
    [[nodiscard]] uint64_t ticks() const { return least(&kernel::LaneReport::ticks); }
    [[nodiscard]] uint64_t commands() const { return least(&kernel::LaneReport::commands); }
    // Changes when any lane gets on.
    [[nodiscard]] uint64_t moves() const {
        uint64_t sum = 0;
        for (const kernel::LaneReport& lane : lanes_) sum += hear(lane.moves);
        return sum;
    }
    // A mask of places.
    [[nodiscard]] uint64_t awaited(kernel::Awaited why) const {
        uint64_t mask = 0;
        for (const kernel::LaneReport& lane : lanes_) mask |= hear(lane.awaited[why]);
        return mask;
    }
    [[nodiscard]] uint64_t verdict(uint32_t sequence) const { return hear(pinned_.verdicts[sequence]); }
    // In the collective that begins with this tick.
    [[nodiscard]] std::optional<kernel::Mismatch> mismatch(uint64_t first_tick) const {
        for (const kernel::LaneReport& lane : lanes_) {
            const kernel::Mismatch& found = lane.mismatch;
            if (hear(found.call) == first_tick + 1)
                return kernel::Mismatch{first_tick + 1, hear(found.place), hear(found.bytes)};
        }
        return std::nullopt;
    }

private:
    [[nodiscard]] uint64_t least(uint64_t kernel::LaneReport::* count) const {
        uint64_t lowest = UINT64_MAX;
        for (const kernel::LaneReport& lane : lanes_) lowest = std::min(lowest, hear(lane.*count));
        return has_succeeded() ? UINT64_MAX : lowest;
    }

    kernel::PinnedState& pinned_;
    std::span<const kernel::LaneReport> lanes_;
};

}  // namespace comm::gpu
