#pragma once

#include <deque>
#include <map>

#include "lib/gpu/launcher.hpp"
#include "lib/p2p/p2p_engine.hpp"

namespace comm::gpu {

// Sees to it that each of a communicator's messages takes one way at both ends: from lane to lane, or through the
// hosts' match queues. A message to a rank that shares its arena waits here until the kernel has decided on those
// before it.
class MessageRouter {
public:
    MessageRouter(P2pEngine& p2p, Proxy& proxy, const Places& places, ArenaCounters& counters)
        : p2p_(p2p), proxy_(proxy), places_(places), counters_(counters) {}

    void begin_launch();
    // If it throws, it has not taken the task.
    void post(Task& task);
    // Appends the tasks that the lanes have taken, and says whether anything moved.
    bool advance(std::vector<Task*>& completed);
    // For every message that has completed.
    void finish(const Task& task);
    // Appends the tasks that wait here, and forgets them.
    void abandon(std::vector<Task*>& tasks);

    [[nodiscard]] bool busy() const { return !waiting_.empty(); }
    // Whether the lanes have left any of the launch's messages to the host.
    [[nodiscard]] bool has_staged() const { return has_staged_; }
    // Appends a wait for each peer that a lane's message waits for.
    void stalls(Time since, std::vector<Stall>& stalls) const;

private:
    struct Sequence {
        uint64_t count = 0;   // of the messages that have left this
        bool staged = false;  // for the rest of the launch
    };
    struct Waiting {
        std::deque<Task*> tasks;
        std::optional<Time> since;  // the first has waited for its verdict
    };
    enum class Way : uint8_t { unknown, lanes, host };

    [[nodiscard]] Way way_of(uint32_t number, const Task& task);
    void prompt(uint32_t number, Waiting& waiting);
    void post_to_host(Task& task, std::optional<uint32_t> number);

    P2pEngine& p2p_;
    Proxy& proxy_;
    const Places& places_;
    ArenaCounters& counters_;
    std::array<Sequence, kernel::message_sequences> sequences_{};
    std::map<uint32_t, Waiting> waiting_;
    bool has_staged_ = false;
};

}  // namespace comm::gpu
