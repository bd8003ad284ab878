#pragma once

#include <map>
#include <string>

#include "bootstrap/messages.hpp"

namespace comm::meeting {

// Which ranks have come to a meeting, and with what.
class Roll {
public:
    // False for a guest that is only coming back. Throws COMM_ERR_MISMATCH if it cannot be in one job with the others.
    bool admit(const Greeting& greeting);

    [[nodiscard]] bool empty() const { return present_.empty(); }
    // Zero while empty.
    [[nodiscard]] int size() const { return empty() ? 0 : present_.begin()->second.size; }
    [[nodiscard]] bool complete() const { return !empty() && std::ssize(present_) == size(); }
    // The shortest that any guest has.
    [[nodiscard]] Duration timeout() const { return timeout_; }

    // As in "ranks 2, 5-7 of 8 have not come".
    [[nodiscard]] std::string absence() const;
    [[nodiscard]] Message cards() const;

private:
    std::map<int, Greeting> present_;
    Duration timeout_ = forever;
};

// As in "rank 5 (node07, pid 4411)".
std::string name_of(const Greeting& greeting);

}  // namespace comm::meeting
