// What the ranks of a job say in one survey. Times are in seconds, and ranks are those of the job.
#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace comm::top {

using Waits = std::map<size_t, double>;  // by the rank that was waited for

struct Period {
    double in_calls = 0;
    double core_wait = 0;
    Waits waits;
};

struct Traffic {
    uint64_t sent = 0;
    uint64_t received = 0;
};

struct DegradedLink {
    size_t peer = 0;
    std::string transport;  // empty while it is down
    std::string preferred;
    size_t rails = 0;  // both 0 unless it lacks some
    size_t expected_rails = 0;
};

// docs/diagnosis.md explains each member.
struct Answer {
    size_t rank = 0;
    std::string call;
    std::string communicator;
    double call_age = 0;
    std::string last_call;
    std::string busiest;
    std::string failure;
    double age = 0;
    double in_calls = 0;
    double core_wait = 0;
    Waits waiting_for;
    Waits waits;
    double period = 1;
    std::vector<Period> periods;
    std::map<std::string, Traffic> traffic;  // by transport
    std::vector<DegradedLink> degraded;
    std::vector<size_t> neighbours;
    std::vector<size_t> lost;
};

struct Rank {
    std::string host;
    int64_t pid = 0;
    bool asked = false;  // by this tool or a neighbour, over a connection that stands
    bool lost = false;   // to a neighbour
    std::optional<Answer> answer = {};
};

struct JobSample {
    std::string id;
    std::vector<Rank> ranks;
    bool other_version = false;  // of the protocol, so that nothing is known of its ranks
};

struct OtherVersion : std::exception {};

// These read an endpoint's first message and each later one, and throw if it is none of a job of that size.
// The first throws OtherVersion if that is the reason.
[[nodiscard]] std::vector<Rank> parse_ranks(std::string_view json, size_t size);
[[nodiscard]] Answer parse_answer(std::string_view json, size_t size);

}  // namespace comm::top
