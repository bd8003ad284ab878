#pragma once

#include <ctime>

#include "tests/faults/chaos/round.hpp"
#include "tests/faults/hosts.hpp"

namespace faults {

// Brings a round's fault on the process that makes it, wherever its threads are when the countdown ends, and notes on
// the board which phase that was. Make it before init, since it may fork.
class Strike {
public:
    Strike(const Round& round, Board& board, Process& self, const Hosts* hosts);
    Strike(const Strike&) = delete;
    Strike& operator=(const Strike&) = delete;
    ~Strike();

    // Starts the countdown, if the round aims at this phase.
    void enter(Phase phase);
    void leave() { phase_ = Phase::outside; }
    // Ends the countdown. If the fault has not come yet it comes now, or never if it is one of allocations.
    void conclude();

private:
    static void land();
    void bring_fault();
    void stop_for_duration();
    void signal_peers(int signal);
    void fork_cutter(const Hosts& hosts);

    // NOLINTNEXTLINE(*-non-const-global-variables): for a signal handler
    static inline std::atomic<Strike*> current{nullptr};

    const Round& round_;
    Board& board_;
    Process& self_;
    std::atomic<Phase> phase_{Phase::outside};
    int entries_ = 0;  // into the aimed phase
    timer_t countdown_;
    timer_t thaw_;
    int to_cutter_ = -1;  // a socket
    pid_t cutter_ = -1;
};

}  // namespace faults
