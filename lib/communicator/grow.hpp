#pragma once

#include "lib/communicator/communicator.hpp"
#include "lib/join/admission.hpp"

namespace comm {

// A member's side of comm_grow. The grown communicator begins a new job, as an init does, whose one allgather runs
// among the members and from their leader to the newcomers. An attempt that a newcomer spoils is dropped, and made
// again. The members talk on a private communicator, so that their own counts one collective however long this takes.
class Grow {
public:
    // `newcomers` is 0 for those who wait now.
    Grow(Communicator& parent, int newcomers, const Settings& settings);

    // Either all live members get a communicator, or none does.
    std::unique_ptr<Communicator> run();

private:
    // What the leader tells the others, once a second at least.
    struct Decision {
        enum class Kind : int32_t { wait, attempt, trial, give_up };
        Kind kind;
        int32_t newcomers = 0;
    };

    [[nodiscard]] bool leads() const { return parent_.rank() == leader_; }
    [[nodiscard]] Time deadline() const { return started_ + settings_.timeout; }
    void enter();
    void check_parent() const;
    [[nodiscard]] bool make_attempts();
    [[nodiscard]] Decision decide();
    [[nodiscard]] Decision await_newcomers();
    [[nodiscard]] Decision give_up(const Error& cause);
    [[nodiscard]] std::string absence() const;
    [[nodiscard]] bool attempt(Decision decision);
    void set_up(Decision decision);
    void make_copy();
    void exchange(Bytes mine, MutableBytes all);
    [[nodiscard]] bool commit();
    void drop_grown();

    template <class Value>
    std::vector<Value> allgather(const Value& mine);
    void broadcast(MutableBytes bytes, int root);
    void share_failure(int root);

    Communicator& parent_;
    size_t wanted_;
    const Settings& settings_;
    int leader_ = 0;
    uint64_t members_id_;
    std::unique_ptr<Communicator> members_;
    std::optional<join::Admission> admission_;  // on the leader, if the job has a file
    std::unique_ptr<Communicator> grown_;
    std::optional<Error> failure_;  // of the last attempt, or why the leader gives up
    std::string last_cause_;        // of any attempt
    Time started_ = Clock::now();
    uint64_t attempts_ = 0;
    bool in_step_ = true;   // false until a set-up has come to its call on the private communicator
    bool overdue_ = false;  // whether the leader has looked for newcomers after the deadline
    bool warned_ = false;
};

}  // namespace comm
