#pragma once

#include <map>
#include <string>

#include "bootstrap/messages.hpp"

namespace comm::bootstrap {

// Which ranks have reached the bootstrap server, and with what.
class Registry {
public:
    // False for a client that only reconnects. Throws COMM_ERR_MISMATCH if it cannot be in one job with the others.
    bool add(const ClientHello& hello);

    [[nodiscard]] bool empty() const { return present_.empty(); }
    // Zero while empty.
    [[nodiscard]] int size() const { return empty() ? 0 : present_.begin()->second.size; }
    [[nodiscard]] bool complete() const { return !empty() && std::ssize(present_) == size(); }
    // The shortest that any client has.
    [[nodiscard]] Duration timeout() const { return timeout_; }

    // As in "ranks 2, 5-7 of 8 have not come".
    [[nodiscard]] std::string absence() const;
    [[nodiscard]] Message payloads() const;

private:
    std::map<int, ClientHello> present_;
    Duration timeout_ = forever;
};

// As in "rank 5 (node07, pid 4411)".
std::string name_of(const ClientHello& hello);

}  // namespace comm::bootstrap
