#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <span>
#include <vector>

#include "lib/base/clock.hpp"

namespace comm {

// How much of a call's time its process loses. A message in the background costs nothing until a thread waits.
enum class Charging : uint8_t { never, while_blocked, always };

// How long this process has been in calls, and has waited for each member of a job. A member is the origin of a wait as
// far as it spent less time in calls than its waiter did, which needs no common clock. Times that overlap count once,
// and the time in calls is that on all of the process's jobs, since a wait may be passed on from one to another.
//
// WaitMeters write it, and allocate nothing in a call. Any thread may read it.
class WaitLedger {
public:
    struct Waited {
        int member = -1;
        Duration time{};
    };
    // A part of the job's life. Each is judged alone, or a rank's waits in one would excuse its lateness in another.
    struct Period {
        Duration in_calls{};
        Duration core_wait{};
        std::array<Waited, 8> longest{};

        void add(const Waited& waited);
    };
    struct Summary {
        Duration age;  // of the job
        Duration in_calls;
        std::vector<Waited> waits;  // for the members that were waited for last, or last for long
        Duration period;
        std::vector<Period> periods;  // the last is still open
    };
    // Totals of the long waits for a member that has lately kept this process waiting for much of the time.
    struct LongWaits {
        int member;
        Duration time;
        uint64_t calls;
    };

    static constexpr double large_share = 0.25;
    static constexpr uint64_t fewest_calls = 3;

    // `on_long_waits` runs on a driver's thread, when `take_long_waits` has news. `core_wait` gives a total, as
    // CoreWait does, and may run there once a period.
    WaitLedger(size_t members, Duration shortest_long_wait, std::function<void()> on_long_waits,
               std::function<Duration()> core_wait, Duration first_period = 1s);
    WaitLedger(const WaitLedger&) = delete;
    ~WaitLedger();

    [[nodiscard]] Duration in_calls();
    [[nodiscard]] Summary summary();
    [[nodiscard]] std::vector<LongWaits> take_long_waits();
    // The members of the smallest of this process's communicators that has the member, if any has.
    [[nodiscard]] std::vector<int> smallest_communicator_with(int member) const;

private:
    friend class WaitMeter;
    using Instant = Stopwatch::time_point;

    struct Moment {
        Instant time;
        Duration blocked{};  // see BlockedTime
    };

    class Account {
    public:
        [[nodiscard]] Duration at(const Moment& now) const;
        [[nodiscard]] bool running() const { return always_ + while_blocked_ > 0; }
        void change(Charging from, Charging to, const Moment& now);

    private:
        Duration total_{};
        Moment changed_;
        int always_ = 0;
        int while_blocked_ = 0;
    };

    struct Peer {
        int member = -1;
        Account waited;
        Duration before_period{};
        Duration before_wait{};
        Instant last_wait;
        Instant last_long_wait;

        // Only a call's longest wait counts as long, since a slow link makes many.
        uint64_t call = 0;
        Duration longest_in_call{};
        LongWaits total{};
        LongWaits before_window{};
        Instant window_start;
        Duration window{};
        bool to_report = false;
    };

    struct Process;

    // All the rest needs the lock. `advance` comes before any change to an account.
    [[nodiscard]] std::unique_lock<std::mutex> lock() const;
    Moment advance();
    void change_call(Charging from, Charging to, const Moment& now);
    // Null if it has no room.
    Peer* begin_wait(int member, Charging charging, const Moment& now);
    // `call` is 0 if the wait says nothing about stragglers.
    void end_wait(Peer& peer, Charging charging, uint64_t call, const Moment& now);
    void add_long_wait(Peer& peer, Duration wait, uint64_t call, Instant now);

    [[nodiscard]] Instant end_of_period() const { return start_ + period_ * static_cast<int>(closed_ + 1); }
    [[nodiscard]] Period open_period(const Moment& now, Duration core_wait) const;
    void close_periods(const Moment& before, const Moment& now);
    void close_period(const Moment& end, Duration core_wait);

    Process& process_;
    Duration shortest_long_wait_;
    std::function<void()> on_long_waits_;
    std::function<Duration()> core_wait_;
    std::atomic<bool> has_long_waits_{false};
    std::vector<Peer> peers_;
    uint64_t calls_ = 0;
    std::list<std::span<const int>> communicators_;  // each meter's members

    Instant start_;
    Duration in_calls_before_job_{};
    Duration in_calls_before_period_{};
    Duration core_wait_before_period_{};
    Duration period_;  // doubles whenever all are closed, as pairs of them are joined
    size_t closed_ = 0;
    std::array<Period, 16> periods_{};
};

}  // namespace comm
