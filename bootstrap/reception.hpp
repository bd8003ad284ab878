#pragma once

#include <list>
#include <optional>
#include <set>

#include "bootstrap/line.hpp"
#include "bootstrap/roll.hpp"

namespace comm::meeting {

// The host's side of one meeting. It keeps as many guests on the line as it can spare descriptors for, and asks the
// rest to come back, so the number of ranks is not bound by the descriptor limit.
class Reception {
public:
    Reception(Descriptor listener, uint64_t job);

    // Returns once the guests have the verdict. The meeting fails if `leaving`, which may be -1, becomes readable
    // first.
    void run(int leaving) noexcept;

private:
    struct Guest {
        Line line;
        Time accepted;
        std::optional<Greeting> greeting = {};  // a stranger has none
        bool dismissed = false;                 // its last message is queued
        bool gone = false;
    };

    void step(int leaving);
    void accept_guests();
    void serve(Guest& guest);
    void greet(Guest& guest, Greeting greeting);
    void keep_time();
    void fail(const Error& error);
    void decide(const Reply& verdict, Duration linger);
    void dismiss(Guest& guest);
    [[nodiscard]] bool over() const;

    Descriptor listener_;
    uint64_t job_;
    size_t capacity_ = 0;  // of `guests_`
    std::list<Guest> guests_;
    size_t held_ = 0;  // guests that wait on the line
    Roll roll_;
    int largest_size_ = 0;
    Time progress_;  // when the last new rank came, or after the verdict when the last took some of it
    Time reminded_;
    Line::Outgoing verdict_;
    Duration linger_{};
    std::set<int> told_;
};

}  // namespace comm::meeting
