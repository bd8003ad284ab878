// Tells the origin of a wait from those who pass it on. A rank is to blame for a peer's wait for it only as far as it
// spent less time in calls than that peer: one that passes a wait on is in its call all along.
#pragma once

#include "tools/top/sample.hpp"

namespace comm::top {

// For how long, or what share of the time, the rank that one has held up most has waited for it.
struct Blame {
    double amount = 0;
    size_t waiter = 0;
    // As far as over a third of the others on its busiest communicator were held up too. A waiter may only be early.
    double widespread = 0;
};

// Each gives one for every rank.
// In seconds since the job began. Of a rank that does not answer, only the wait that goes on is known.
[[nodiscard]] std::vector<Blame> total_blame(const JobSample& job);
// As a share of the time between two samples.
[[nodiscard]] std::vector<Blame> recent_blame(const JobSample& before, const JobSample& now);
// In seconds of the waits that go on, for ranks that are in no call or do not answer.
[[nodiscard]] std::vector<Blame> present_blame(const JobSample& job);

}  // namespace comm::top
