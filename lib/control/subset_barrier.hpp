#pragma once

#include <map>
#include <set>

#include "lib/job/comm_info.hpp"

namespace comm {

// A barrier among some of a communicator's ranks, after which each expects a new communicator of just those. It runs
// over the control connections, so it works on a broken communicator and needs nothing from the other ranks.
// The lowest rank leads: it chooses the id, and lets all pass once each is ready for messages with that id.
// Two ranks number the barriers that include both, which shows at once if they disagree on the subset.
// Everything here needs the job's lock.
class SubsetBarrier {
public:
    explicit SubsetBarrier(const CommInfo& info) : info_(info) {}

    // `ranks` ascend, and include this one.
    void enter(std::vector<int> ranks, Duration timeout);
    [[nodiscard]] bool running() const { return running_; }
    // It moves when the leader comes.
    [[nodiscard]] Time deadline() const { return deadline_; }
    void time_out();
    // Ends it on every rank of the subset, if it is running.
    void fail(const Error& error);
    // Once it has stopped running: the new communicator's id, or it throws.
    [[nodiscard]] uint64_t outcome() const;

    void on_signal(int peer, const SubsetSignal& signal);
    void on_loss(int peer, const Loss& loss);
    void on_destroy(int peer);
    // The peers that have entered a barrier which this rank has not.
    [[nodiscard]] std::vector<int> waiting_peers() const;

private:
    struct Peer {
        uint64_t sequence = 0;                   // of this rank's latest barrier that includes it
        std::map<uint64_t, SubsetSignal> heard;  // its last word on that barrier and on later ones
        bool destroyed = false;
    };

    [[nodiscard]] bool leads() const { return ranks_.front() == info_.rank; }
    [[nodiscard]] bool is_partner(int peer) const { return peer != info_.rank && (leads() || peer == ranks_.front()); }
    [[nodiscard]] bool includes(int peer) const { return running_ && std::ranges::binary_search(ranks_, peer); }
    void send(int peer, SubsetSignal::Stage stage);
    void examine(int peer);
    void follow(const SubsetSignal& leaders);
    void pass_if_all_are_ready();
    void finish(SubsetSignal::Stage stage);

    const CommInfo& info_;
    std::map<int, Peer> peers_;
    uint64_t led_ = 0;

    // Of the latest barrier.
    bool running_ = false;
    std::vector<int> ranks_;
    uint64_t subset_ = 0;
    std::optional<uint64_t> id_;  // from when the job expects it
    std::set<int> unready_;       // on the leader
    Duration timeout_{};
    Time deadline_;
    std::optional<Error> error_;
};

}  // namespace comm
