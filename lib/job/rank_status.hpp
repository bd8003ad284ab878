// What a process tells comm-top about itself and its job. docs/diagnosis.md describes the JSON.
#pragma once

#include <optional>

#include "lib/job/peer_table.hpp"
#include "lib/trace/traffic.hpp"
#include "lib/trace/wait_ledger.hpp"
#include "lib/transport/transport.hpp"

namespace comm {

// Ranks are those of the job.
struct RankStatus {
    struct Call {
        std::string text;
        std::string communicator;
        Duration age{};
    };
    struct DegradedLink {
        int member;
        const char* transport;  // null while it has no path
        const char* preferred;
        Transport::Rails rails = {};  // if it lacks some
    };

    // Each of the process's communicators adds to these.
    std::optional<Call> call;  // the oldest
    std::vector<WaitLedger::Waited> waiting_for;
    std::vector<DegradedLink> degraded;  // a member may come several times
    uint64_t busiest = 0;                // the id of the communicator that has made the most calls
    std::string last_call;               // on that one
    uint64_t most_calls = 0;
    bool usable = false;  // any of them
    std::string failure;

    TrafficTotals traffic;
    WaitLedger::Summary ledger{};
    Duration core_wait{};
    std::vector<int> neighbours;  // to which it passes a survey on
    std::vector<int> lost;
};

// The same on every member, and no secret.
std::string public_id(const PeerTable& job);

std::string json_of(const PeerTable& job);
std::string json_of(int member, const RankStatus& status);

}  // namespace comm
