#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "lib/transport/link.hpp"

namespace comm {

// Bytes of callers' data.
struct ByteCounts {
    uint64_t sent = 0;
    uint64_t received = 0;

    void add(const Counters& counters) {
        sent += counters.sent.get();
        received += counters.received.get();
    }
};

// A job's traffic by transport. Counters are drawn on now and then, so the totals outlast links and communicators.
class TrafficTotals {
public:
    struct Total {
        std::string_view transport;  // empty if unused
        ByteCounts traffic;
    };

    // Adds what a source has counted since `drawn`, and updates that. The name must outlive this.
    void draw(std::string_view transport, ByteCounts counted, ByteCounts& drawn) noexcept {
        const auto fits = [&](const Total& one) { return one.transport == transport || one.transport.empty(); };
        auto* const total = std::ranges::find_if(totals_, fits);
        if (total == totals_.end()) return;
        total->transport = transport;
        // A communicator's counters start over once it is set up.
        total->traffic.sent += counted.sent - std::min(counted.sent, drawn.sent);
        total->traffic.received += counted.received - std::min(counted.received, drawn.received);
        drawn = counted;
    }

    [[nodiscard]] std::span<const Total> totals() const { return totals_; }

private:
    std::array<Total, 8> totals_{};  // every entry of COMM_TRANSPORTS, and CUDA IPC
};

}  // namespace comm
