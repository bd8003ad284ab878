#pragma once

#include <map>

#include "lib/control/watchdog.hpp"
#include "lib/p2p/match_queue.hpp"
#include "lib/transport/loopback.hpp"

namespace comm {

// All of a rank's sends and receives, which progress side by side.
class P2pEngine {
public:
    explicit P2pEngine(Control& control) : control_(control) {}

    void post(Task& task);
    // Appends the tasks that it completes, and says whether anything moved.
    bool advance(std::vector<Task*>& completed);
    // Appends every unfinished task, and forgets it.
    void abandon(std::vector<Task*>& tasks);

    [[nodiscard]] bool busy() const { return !busy_.empty(); }
    // Appends the unfinished tasks with a peer, oldest first.
    void pending(int peer, std::vector<Task*>& tasks) const;
    void blockers(std::vector<Blocker>& blockers);
    // When the queue that has stood still the longest last moved, or `now` if none is busy.
    Time last_move(Time now);
    void stalls(Time now, std::vector<Stall>& stalls);

private:
    struct Busy {
        int peer;
        MatchQueue* queue;
        Motion motion;
    };

    Link* link_to(int peer);

    Control& control_;
    std::map<int, MatchQueue> queues_;
    std::vector<Busy> busy_;
    std::optional<LoopbackLink> loopback_;
};

}  // namespace comm
