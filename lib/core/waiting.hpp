// How a thread waits for its peers: it spins briefly, yields, then sleeps, and never past its deadline.
#pragma once

#include "lib/core/control/control.hpp"
#include "lib/core/executor.hpp"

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

// One sleep, which any of the blockers' links or the doorbell can end. Links are armed for as long as it lives, so the
// owner must poll them once more before `until`, or it could miss what came just before.
class Sleep {
public:
    Sleep(std::span<const Blocker> blockers, const Doorbell& doorbell);

    void until(Time deadline);
    // Not in the destructor, since a link may find only now that it has failed.
    void end();

private:
    std::span<const Blocker> blockers_;
    const Doorbell& doorbell_;
    std::vector<Wakeup> wakeups_;
};

// Watches one wait: has the control thread inquire into it, warns of it after a minute, and ends it at the timeout.
class Watchdog {
public:
    Watchdog(Control& control, Duration timeout) : control_(control), timeout_(timeout) {}
    Watchdog(const Watchdog&) = delete;
    Watchdog& operator=(const Watchdog&) = delete;
    ~Watchdog() { restart(timeout_); }

    void restart(Duration timeout) {
        timeout_ = timeout;
        if (inquiries_ > 0) control_.resume();
        inquiries_ = 0;
        suspended_ = {};
        warned_ = false;
    }
    // When `check` next has something to do, for a wait that began at `since`.
    [[nodiscard]] Time due(Time since) const;
    // Breaks the communicator at the timeout. It judges as of `polled`, a time before the wait's last fruitless poll,
    // since this thread may have lost its core for long after that.
    void check(Time since, Time polled, std::vector<int> peers, const std::string& activity, bool in_collective);

private:
    [[nodiscard]] Duration period() const;

    Control& control_;
    Duration timeout_;
    int64_t inquiries_ = 0;
    Duration suspended_{};  // how much of the wait does not count
    bool warned_ = false;
};

}  // namespace comm
