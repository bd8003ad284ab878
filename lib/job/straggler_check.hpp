#pragma once

#include "lib/job/control_mesh.hpp"
#include "lib/job/peer_table.hpp"
#include "lib/trace/wait_ledger.hpp"

namespace comm {

// Warns, once, if this process is a straggler. A member that it keeps waiting for much of the time sends it notices.
// What both have done between two of those shows whether it was late itself or passed a wait on. Needs the job's lock.
class StragglerCheck {
public:
    // On the thread that makes the job. `wake` has the control thread call `send_notices`.
    StragglerCheck(const PeerTable& job, int self, ControlMesh& mesh, const Log& log, std::function<void()> wake);

    // Needs no lock.
    [[nodiscard]] WaitLedger& ledger() { return ledger_; }
    // Where ranks share cores, how long that thread has stood in line for one. It is no more to blame for that than
    // for its time in calls.
    [[nodiscard]] Duration core_wait();

    void send_notices();
    void on_notice(int member, const WaitNotice& notice);

private:
    struct Noticed {
        WaitNotice notice;
        Stopwatch::time_point time;
        Duration excused;
    };

    void judge(int member, const Noticed& before, const Noticed& now) const;

    const PeerTable& job_;
    int self_;
    ControlMesh& mesh_;
    const Log& log_;
    WaitLedger ledger_;
    std::string schedstat_;  // the file's path
    Duration run_delay_{};
    Duration run_delay_before_job_{};
    std::map<int, Noticed> latest_;
};

}  // namespace comm
