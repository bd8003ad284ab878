#pragma once

#include "lib/control/control.hpp"

namespace comm {

// When a wait last moved. A move costs no reading of the clock, since the next look dates it.
class Motion {
public:
    void note() { moved_ = true; }
    Time last(Time now) {
        if (std::exchange(moved_, false)) last_ = now;
        return last_;
    }

private:
    bool moved_ = true;
    Time last_;
};

// A wait that stands still: a collective, or the messages with one peer.
struct Stall {
    Time since;
    std::vector<int> peers;
    std::string activity;
    bool in_collective;
};

// Watches a rank's waits, each by itself, so that one that moves hides none that is stuck. It has the control thread
// query their peers, warns of each after a minute, and ends the oldest at the timeout.
// A look is `follow` or `rest`, then `check` if that is due.
class Watchdog {
public:
    Watchdog(Control& control, const std::atomic<Duration>& timeout) : control_(control), timeout_(timeout) {}

    // Takes when the oldest wait last moved, and says whether `check` is due. It judges as of `polled`, a time before
    // the last poll, since this thread may have lost its core for long after that.
    bool follow(Time since, Time polled);
    void rest();
    // Breaks the communicator at the timeout. A collective comes first in `stalls`.
    void check(std::span<const Stall> stalls);

    [[nodiscard]] bool querying() const { return deadline_.has_value(); }
    // When the next look is due.
    [[nodiscard]] Time due() const { return due_; }

private:
    [[nodiscard]] Duration period() const;
    void query(std::span<const Stall> stalls, const Stall& oldest);
    void warn(std::span<const Stall> stalls);

    Control& control_;
    const std::atomic<Duration>& timeout_;
    Time now_;
    Time due_;
    Time next_query_;
    std::optional<Time> since_;
    std::optional<Time> deadline_;  // from the first check on
    Time warned_ = Time::min();     // of the waits that have stood still since then or longer
};

}  // namespace comm
