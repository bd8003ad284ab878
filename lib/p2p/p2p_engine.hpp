#pragma once

#include <functional>
#include <map>

#include "lib/control/watchdog.hpp"
#include "lib/p2p/match_queue.hpp"
#include "lib/transport/loopback.hpp"

namespace comm {

// All of a rank's sends and receives, which progress side by side. What concerns open receives is in listening.cpp.
class P2pEngine {
public:
    explicit P2pEngine(Control& control) : control_(control) {}

    void post(Task& task);
    // Appends the tasks that it completes, and says whether anything moved.
    bool advance(std::vector<Task*>& completed);
    // Appends every unfinished task, and forgets it.
    void abandon(std::vector<Task*>& tasks);

    [[nodiscard]] bool busy() const { return !busy_.empty() || listening(); }
    // Whether anything can stall: all but the standing receives that the last `survey` found nobody waiting for.
    [[nodiscard]] bool waiting() const { return !busy_.empty() || !awaited_.empty(); }
    // Appends the unfinished tasks that only this peer can complete.
    void pending(int peer, std::vector<Task*>& tasks) const;
    // With the peer that has been busy the longest, or else an open receive. Null if there is none.
    [[nodiscard]] const Call* oldest_call() const {
        const Task* const task = busy_.empty() ? open_.tasks.oldest() : busy_.front().queue->pending().oldest();
        return task != nullptr ? &task->call : nullptr;
    }
    void blockers(std::vector<Blocker>& blockers);
    // When the wait that has stood still the longest last moved, or `now` if there is none.
    Time last_move(Time now);
    void stalls(Time now, std::vector<Stall>& stalls);
    static std::string activity_of(const Call& call);

    // Whether there are open receives.
    [[nodiscard]] bool listening() const { return !open_.tasks.empty(); }
    // Appends the links that could bring their messages, for a thread that is about to sleep.
    void listeners(std::vector<Blocker>& blockers);
    // Finds the open receives that count as waits, and says whether their sources have changed. It asks of a standing
    // one whether it is `awaited`, given since when its source has stood still while it was.
    bool survey(Time now, const std::function<bool(const Task& task, Time since)>& awaited);
    // Appends the open standing receives that have a request, and forgets them.
    void cancel_standing(std::vector<Task*>& tasks);

private:
    // It waits on its link for open receives alone. To those it is no failure that the peer has left, and the control
    // plane sees if it has died.
    struct Peer final : Waitable {
        Peer(int rank, OpenReceives& open) : queue(rank, open) {}
        void arm(Interest interest, Poller& poller) override;
        void disarm() override;
        template <class Action>
        bool unless_gone(Action action);

        MatchQueue queue;
        Link* link = nullptr;  // once it has been listened to
        bool gone = false;
    };
    struct Busy {
        int peer;
        MatchQueue* queue;
        Motion motion;
    };
    // The open receives from one source, or from any, that count as waits.
    struct Awaited {
        Motion motion;
        std::string activity;
    };

    Peer& peer_of(int rank) { return peers_.try_emplace(rank, rank, open_).first->second; }
    void post_to(int peer, Task& task);
    Link* link_to(int peer);

    void post_from_any(Task& task);
    void find_new_links();
    bool listen(std::vector<Task*>& completed);
    void note_motion(int peer);
    [[nodiscard]] std::vector<int> possible_senders() const;
    void open_stalls(Time now, std::vector<Stall>& stalls);

    Control& control_;
    OpenReceives open_;
    std::map<int, Peer> peers_;
    std::vector<Busy> busy_;
    std::map<int, Awaited> awaited_;  // by source
    std::optional<LoopbackLink> loopback_;
};

}  // namespace comm
