#include <doctest/doctest.h>

#include <numeric>
#include <thread>

#include "lib/trace/wait_meter.hpp"

using namespace comm;

namespace {

struct Books {
    Books() { std::iota(members.begin(), members.end(), 0); }

    // A call that waits for the peer, until the meter leaves it.
    static void wait(WaitMeter& meter, int peer, Charging charging = Charging::always) {
        meter.enter(Record{}, charging);
        meter.wait(std::array{Blocker{peer, nullptr, {}}});
    }

    static Duration total(const WaitLedger::Summary& summary, int member) {
        Duration sum{};
        for (const WaitLedger::Period& period : summary.periods) {
            for (const WaitLedger::Waited& waited : period.longest) sum += waited.member == member ? waited.time : 0s;
        }
        return sum;
    }

    std::array<int, 200> members{};
    Duration core_wait{};
    WaitLedger ledger{members.size(), 1ms, [] {}, [this] { return core_wait; }, 1ms};
    WaitMeter meter{ledger, members};
};

}  // namespace

TEST_CASE_FIXTURE(Books, "periods are joined as a job ages, and lose no time by that") {
    wait(meter, 7);
    std::this_thread::sleep_for(100ms);
    const WaitLedger::Summary summary = ledger.summary();
    meter.leave();

    CHECK(summary.periods.size() <= 16);
    CHECK(std::ssize(summary.periods) == summary.age / summary.period + 1);
    Duration in_calls{};
    for (const WaitLedger::Period& period : summary.periods) {
        CHECK(period.in_calls <= summary.period);
        in_calls += period.in_calls;
    }
    CHECK(in_calls == summary.in_calls);
    CHECK(total(summary, 7) == summary.waits.at(0).time);
    CHECK(total(summary, 7) >= 100ms);
}

TEST_CASE_FIXTURE(Books, "a wait for a core at a job's start excuses nothing in later periods") {
    core_wait = 5ms;
    std::this_thread::sleep_for(10ms);
    std::this_thread::sleep_for(2 * ledger.summary().age);

    const WaitLedger::Summary summary = ledger.summary();
    Duration sum{};
    for (const WaitLedger::Period& period : summary.periods) sum += period.core_wait;
    CHECK(sum == core_wait);
    CHECK(summary.periods.at(summary.periods.size() - 2).core_wait < summary.periods.front().core_wait / 4);
}

TEST_CASE_FIXTURE(Books, "waits on two communicators at once count once") {
    WaitMeter other(ledger, members);
    wait(meter, 7);
    wait(other, 7);
    std::this_thread::sleep_for(20ms);
    meter.leave();
    std::this_thread::sleep_for(20ms);
    other.leave();

    const WaitLedger::Summary summary = ledger.summary();
    CHECK(total(summary, 7) >= 40ms);
    CHECK(total(summary, 7) <= summary.in_calls);
    CHECK(summary.in_calls <= summary.age);
}

TEST_CASE_FIXTURE(Books, "a long wait is remembered after more peers have been waited for than the ledger holds") {
    wait(meter, 0);
    std::this_thread::sleep_for(20ms);
    for (int peer = 1; peer < std::ssize(members); ++peer) wait(meter, peer);
    meter.leave();

    const WaitLedger::Summary summary = ledger.summary();
    CHECK(summary.waits.size() == 64);
    CHECK(total(summary, 0) >= 10ms);
    CHECK(std::ranges::count(summary.waits, 0, &WaitLedger::Waited::member) == 1);
}

TEST_CASE_FIXTURE(Books, "a message in the background costs nothing while no thread waits") {
    wait(meter, 7, Charging::while_blocked);
    std::this_thread::sleep_for(5ms);
    meter.leave();
    CHECK(ledger.in_calls() == 0s);
    CHECK(total(ledger.summary(), 7) == 0s);
}
