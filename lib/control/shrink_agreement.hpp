#pragma once

#include <map>

#include "lib/job/comm_info.hpp"

namespace comm {

// Agrees on who survives a broken communicator. It is single-decree Paxos in which ballot b belongs to rank b modulo
// the size: that rank waits until each other has joined or is out, proposes those that joined (or what an earlier
// ballot may have decided), and decides once a quorum has accepted. The rest watch it and take the next ballot if it
// is out. Every vote carries its sender's whole state. Everything here needs the job's lock.
class ShrinkAgreement {
public:
    explicit ShrinkAgreement(const CommInfo& info) : info_(info) {}

    // A rank that answers but has not joined is waited for until `timeout`; a silent one for less.
    void join(uint64_t completed, Duration timeout);
    void abort();
    [[nodiscard]] bool running() const { return vote_.state == Vote::State::joined; }
    // Once it has stopped running. Throws if this rank may not go on.
    [[nodiscard]] const Survivors& outcome() const;
    // What to tell those who ask after the communicator is destroyed.
    [[nodiscard]] Vote last_vote() const;

    void hear(int peer, const Vote& vote);
    void on_loss(int peer, const Loss& loss);
    void tick(Poller& poller);

private:
    struct Voter {
        Vote::State state = Vote::State::absent;
        uint64_t completed = 0;
        uint32_t ballot = 0;
        bool accepted = false;  // the proposal of that ballot
        bool exited = false;
        std::optional<Time> asked;  // since when it owes a reply
        bool reachable = true;      // false while a question may have been lost with its connection
        Time next_question;
    };

    [[nodiscard]] int leader() const { return static_cast<int>(vote_.ballot % info_.members.size()); }
    [[nodiscard]] bool is_out(const Voter& voter) const;
    [[nodiscard]] bool is_quorum(const std::vector<uint32_t>& ranks) const;
    void watch(int peer);
    void follow();
    void lead();
    void announce();
    void give_up(Failure failure);

    const CommInfo& info_;
    Vote vote_;
    std::map<int, Voter> voters_;
    Vote best_known_;  // the one with the proposal accepted in the highest ballot
    Time deadline_;
    Time last_chance_;
    Duration patience_{};
    Failure failure_{COMM_ERR_PEER_LOST, {}};
};

}  // namespace comm
