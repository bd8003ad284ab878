#pragma once

#include <functional>
#include <map>

#include "lib/base/clock.hpp"
#include "lib/job/control_message.hpp"

namespace comm {

// Agrees on who survives a broken communicator, by single-decree Paxos. Ballot b is led by rank b modulo the size. The
// leader waits for every rank to join, proposes those that did (or what an earlier ballot may have decided), waits for
// them to accept, and decides. Both waits skip excluded ranks (exited, late, silent or given up), and the others must
// be a quorum. Followers poll the leader, and go to the next ballot if it is excluded. Every vote carries its sender's
// whole state. This is a state machine, with no thread, socket or clock of its own.
class ShrinkAgreement {
public:
    using Send = std::function<void(int peer, const Vote& vote)>;

    ShrinkAgreement(int rank, int size, Send send) : rank_(rank), size_(size), send_(std::move(send)) {}

    // A rank that answers but has not joined is waited for until `timeout`; a silent one for 1 to 10 s.
    void join(uint64_t completed, Duration timeout, Time now);
    void abort();
    [[nodiscard]] bool running() const { return vote_.state == Vote::State::joined; }
    // Once it has stopped running. If this rank may not go on, throws an error that calls it `name`.
    [[nodiscard]] const Survivors& outcome(std::string_view name) const;
    // The answer to peers that ask after the communicator is destroyed.
    [[nodiscard]] Vote tombstone() const;

    void on_vote(int peer, const Vote& vote, Time now);
    // `exited` needs proof, such as a refused connection: a connection also closes when a partition outlasts it.
    void on_disconnect(int peer, bool exited);
    // To be called after each of the events above, and again by the time that it returns.
    [[nodiscard]] Time tick(Time now);

private:
    struct Voter {
        Vote::State state = Vote::State::absent;
        uint64_t completed = 0;
        uint32_t ballot = 0;
        bool accepted = false;  // the proposal of that ballot
        bool late = false;      // its last reply came after the deadline, and it had still not joined
        bool exited = false;
        std::optional<Time> asked{};  // since when it owes a reply
        bool connected = true;        // false while a request may have been lost with its connection
        Time next_poll;
    };

    [[nodiscard]] int leader() const { return static_cast<int>(vote_.ballot % static_cast<uint32_t>(size_)); }
    [[nodiscard]] bool is_excluded(const Voter& voter, Time now) const;
    void poll(int peer, Time now);
    void follow(Time now);
    void lead(Time now);
    std::optional<Survivors> collect_quorum(Time now);
    void broadcast();
    void give_up(Failure failure);

    int rank_;
    int size_;
    Send send_;
    Vote vote_;
    std::map<int, Voter> voters_;
    Vote highest_accepted_;  // the peers' vote whose proposal was accepted in the highest ballot
    Time join_deadline_ = Time::max();
    Time final_deadline_;
    Duration reply_timeout_{};
    Failure failure_{COMM_ERR_PEER_LOST, {}};
};

}  // namespace comm
