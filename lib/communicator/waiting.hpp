// How a thread waits for its peers: it spins briefly, yields, then sleeps, and never past its deadline.
#pragma once

#include <poll.h>

#include "lib/collective/executor.hpp"
#include "lib/control/control.hpp"

namespace comm {

// Paces the fruitless polls of one wait.
class Backoff {
public:
    struct Limits {
        Duration spin;
        Duration yield;          // from the start, like `spin`
        bool then_sleep = true;  // or else leave the wait to another thread
    };

    explicit Backoff(Limits limits) : limits_(limits) {}

    void reset() { polls_ = 0; }
    // Pauses or yields, or returns false if it is time to sleep.
    bool pause();
    // When the wait began. Only after `pause` has returned false.
    [[nodiscard]] Time since() const { return since_; }

private:
    Limits limits_;
    unsigned polls_ = 0;
    Time since_;
};

// A thread's sleep, which any of the blockers' links or the doorbell can end. After `begin` the owner must poll the
// links once more before `until`, or it could miss what came just before.
class Sleep {
public:
    explicit Sleep(const Doorbell& doorbell) : doorbell_(doorbell) {}

    void begin(std::span<const Blocker> blockers);
    [[nodiscard]] bool covers(std::span<const Blocker> blockers) const {
        return std::ranges::equal(blockers, blockers_);
    }
    void until(Time deadline);
    // A link may find only now that it has failed.
    void end();

private:
    const Doorbell& doorbell_;
    std::vector<Blocker> blockers_;
    std::vector<Wakeup> wakeups_;
    std::vector<pollfd> watched_;
};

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
// inquire into them, warns of each after a minute, and ends the oldest at the timeout.
// A look is `read_clock`, then `follow` or `rest`, then `check` if that is due.
class Watchdog {
public:
    Watchdog(Control& control, const std::atomic<Duration>& timeout) : control_(control), timeout_(timeout) {}

    // Returns the time on the watchdog's clock, which stands while the process is stopped. It judges as of `polled`, a
    // time before the last poll, since this thread may have lost its core for long after that.
    Time read_clock(Time polled);
    // Takes when the oldest wait last moved, and says whether `check` is due.
    bool follow(Time since);
    void rest();
    // Breaks the communicator at the timeout. A collective comes first in `stalls`.
    void check(std::span<const Stall> stalls);

    [[nodiscard]] bool inquiring() const { return deadline_.has_value(); }
    // When the next look is due, on the real clock.
    [[nodiscard]] Time due() const { return due_ + suspended_; }

private:
    [[nodiscard]] Duration period() const;
    void inquire(std::span<const Stall> stalls, const Stall& oldest);
    void warn(std::span<const Stall> stalls);

    Control& control_;
    const std::atomic<Duration>& timeout_;
    Duration suspended_{};
    Time now_;
    Time due_;
    std::optional<Time> since_;
    std::optional<Time> deadline_;  // from the first check on
    Time warned_ = Time::min();     // of the waits that have stood still since then or longer
};

}  // namespace comm
