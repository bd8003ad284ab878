#pragma once

#include <stop_token>
#include <thread>

#include "lib/net/connection.hpp"

namespace comm::join {

// Ends a newcomer's set-up once the leader speaks or hangs up, which it does only after the attempt has failed. The
// members' abort says the same, but cannot pass a firewall that leaves only this connection open.
class LeaderWatch {
public:
    LeaderWatch(const Connection& leader, std::stop_source set_up);
    LeaderWatch(const LeaderWatch&) = delete;
    ~LeaderWatch();

private:
    Doorbell ended_;
    std::thread thread_;
};

}  // namespace comm::join
