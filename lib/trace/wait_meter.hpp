#pragma once

#include <optional>

#include "lib/call/signature.hpp"
#include "lib/trace/wait_ledger.hpp"
#include "lib/transport/link.hpp"

namespace comm {

// Enters one communicator's calls and waits in the job's ledger. It hears only of a call that is large or has stood
// still, so most small ones never read the clock. All but `activity` is for the driver.
class WaitMeter {
public:
    // A standstill is entered as time in a call much sooner than as a wait for peers. Otherwise a rank that passes on
    // several short waits as one would look like their origin.
    static constexpr Duration shortest_call = 5us;
    static constexpr Duration shortest_wait = 200us;

    struct Activity {
        std::optional<Record> call;  // none if only the GPU knows it
        Duration age;
        std::vector<WaitLedger::Waited> waits;  // that go on
    };

    // `members` gives each rank's number in the job. Both outlive this.
    WaitMeter(WaitLedger& ledger, std::span<const int> members);
    WaitMeter(const WaitMeter&) = delete;
    ~WaitMeter();

    [[nodiscard]] bool in_call() const { return due_ != shortest_call; }
    // How long a standstill must have lasted to be news.
    [[nodiscard]] Duration due() const { return due_; }

    // Each may be repeated, and replaces what it said before.
    void enter(const std::optional<Record>& call, Charging charging);
    void wait(std::span<const Blocker> blockers);

    void end_wait() {
        if (due_ == forever) wait_no_more();
    }
    void leave();

    // From any thread.
    [[nodiscard]] std::optional<Activity> activity() const;

private:
    void wait_no_more();
    void end_waits(const WaitLedger::Moment& now);

    WaitLedger& ledger_;
    std::span<const int> members_;
    std::list<std::span<const int>>::iterator entry_;  // among the ledger's communicators
    Duration due_ = shortest_call;

    // Written under the ledger's lock.
    std::optional<Record> call_;
    Charging charging_ = Charging::never;
    uint64_t serial_ = 0;  // of the call in the ledger, or 0 for one that sets up a communicator
    Stopwatch::time_point entered_;
    std::array<WaitLedger::Peer*, 8> awaited_{};  // ended by null
};

}  // namespace comm
