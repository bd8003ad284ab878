#pragma once

#include <stop_token>

#include "lib/join/messages.hpp"

namespace comm::join {

// A newcomer's side of a join. It waits at all the members in the job file at once, since any of them may die, and
// any may come to lead a grow.
class Client {
public:
    // Throws if the job file cannot be read, though it gives a missing one a moment to appear.
    Client(const Settings& settings, std::stop_token cancelled);

    // Waits until a member begins an attempt to take this process in. After one that has failed, call it again.
    Placement await_placement();
    // That attempt's allgather.
    void exchange(Bytes mine, MutableBytes all);
    // To the member that leads it.
    [[nodiscard]] const Connection& leader() const { return members_.front().connection; }

private:
    struct Member {
        Contact contact;
        std::optional<Dialer> dialer = {};
        Connection connection = {};
        bool registered = false;
        std::string failure = {};  // of the last dial
    };

    void look_at_file();
    void greet(Member& member, const Poller& poller) const;
    std::optional<Placement> listen_to(Member& member);
    void check_progress();
    [[nodiscard]] std::string absence() const;
    void wait(Poller& poller, Time until) const;

    const Settings& settings_;
    std::stop_token cancelled_;
    Log log_;
    JobFile file_;
    std::list<Member> members_;
    uint64_t attempt_ = 0;
    size_t table_bytes_ = 0;  // of the last attempt, whose table may still come
    Time started_ = Clock::now();
    Time last_hope_ = started_;  // when a member had last not yet failed
    Time next_look_ = started_;
    bool warned_ = false;
};

}  // namespace comm::join
