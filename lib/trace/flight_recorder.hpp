#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <vector>

#include "lib/base/hash.hpp"
#include "lib/call/signature.hpp"

namespace comm {

// The flight recorder: numbers a rank's collectives, digests them, and keeps the latest. The thread that runs calls
// writes it with a few plain stores; any thread may read it.
class FlightRecorder {
public:
    static constexpr size_t depth = 256;

    // Enters init as call `first`. Communicators whose `seed` differs will mismatch in it.
    FlightRecorder(uint64_t first, uint64_t seed)
        : first_(first), digest_(seed), entered_(first - 1), completed_(first) {
        enter({.kind = CallKind::init}, 0);
    }

    // `detail` stands for whatever else must agree. Returns the call's number.
    uint64_t enter(const Signature& signature, uint64_t detail) {
        const auto words = std::bit_cast<Words>(signature);
        digest_ = mix(digest_, mix(words[0], words[1] + detail));
        const uint64_t number = entered_.load(std::memory_order_relaxed) + 1;
        Slot& slot = slots_[number % depth];
        slot[0].store(digest_, std::memory_order_release);
        slot[1].store(words[0], std::memory_order_release);
        slot[2].store(words[1], std::memory_order_release);
        entered_.store(number, std::memory_order_release);
        return number;
    }
    void complete() { completed_.store(entered(), std::memory_order_release); }
    [[nodiscard]] uint64_t digest() const { return digest_; }  // for the writer alone

    [[nodiscard]] uint64_t entered() const { return entered_.load(std::memory_order_acquire); }
    [[nodiscard]] uint64_t completed() const { return completed_.load(std::memory_order_acquire); }
    [[nodiscard]] Record latest() const;
    // Up to `most` calls that end with call `last`, or with the latest, oldest first, as far as they are still kept.
    [[nodiscard]] std::vector<Record> history(uint64_t last, size_t most) const;

private:
    using Words = std::array<uint64_t, 2>;
    using Slot = std::array<std::atomic<uint64_t>, 3>;

    uint64_t first_;
    uint64_t digest_;
    std::atomic<uint64_t> entered_;
    std::atomic<uint64_t> completed_;
    std::array<Slot, depth> slots_{};
};

}  // namespace comm
