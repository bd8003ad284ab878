#pragma once

#include "lib/job/control_mesh.hpp"
#include "lib/job/peer_table.hpp"
#include "lib/trace/core_wait.hpp"
#include "lib/trace/wait_ledger.hpp"

namespace comm {

// Warns, once, if this process is a straggler. A member that it keeps waiting for much of the time sends it notices.
// What both have done between two of those shows whether it was late itself or passed a wait on.
//
// That member may only be early, so a few *witnesses* must have been held up too. A notice of no calls asks one for its
// time in calls, and is also the answer. Two questions that cross answer each other. All of it needs the job's lock.
class StragglerCheck {
public:
    // On the thread that makes the job. `wake` has the control thread call `send_notices`.
    StragglerCheck(const PeerTable& job, int self, ControlMesh& mesh, const Log& log, std::function<void()> wake);

    // Needs no lock.
    [[nodiscard]] WaitLedger& ledger() { return ledger_; }
    // Where ranks share cores, how long that thread has stood in line for one. It is no more to blame for that than
    // for its time in calls.
    [[nodiscard]] Duration core_wait() { return core_wait_ ? core_wait_->total() : Duration{}; }

    void send_notices();
    void on_notice(int member, const WaitNotice& notice);

private:
    struct Noticed {
        WaitNotice notice;
        Stopwatch::time_point time;
        Duration excused;
    };

    struct Witness {
        bool asked = false;
        std::optional<Noticed> before;
        bool held_up = false;  // in the span that ended then
    };
    // A warning that waits for its witnesses.
    struct Suspicion {
        int waiter;
        uint64_t calls;
        double seconds;
        double share;
        std::vector<int> witnesses = {};
    };

    // How much more of the time between them their sender was in calls than this process was excused.
    [[nodiscard]] static double excess_share(const Noticed& before, const Noticed& now);
    [[nodiscard]] static std::optional<Suspicion> judge(int waiter, const Noticed& before, const Noticed& now);
    [[nodiscard]] std::vector<int> witnesses_beside(int waiter) const;
    void send_time_in_calls(int member);
    void on_waiter(int waiter, const Noticed& now);
    void on_witness(int member, const Noticed& now);
    void warn_if_confirmed();

    const PeerTable& job_;
    int self_;
    ControlMesh& mesh_;
    const Log& log_;
    std::unique_ptr<CoreWait> core_wait_;  // only where ranks share cores
    WaitLedger ledger_;
    std::map<int, Noticed> latest_;  // by waiter
    std::map<int, Witness> witnesses_;
    std::optional<Suspicion> suspicion_;
};

}  // namespace comm
