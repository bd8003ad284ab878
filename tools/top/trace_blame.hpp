// Follows each wait of a job's timelines to its origin: the rank that was not itself waiting for another.
#pragma once

#include <optional>

#include "tools/top/trace_reader.hpp"

namespace comm::tools::trace {

// A call, as "allreduce(300 x float32, sum)", and the name of its communicator.
using CallName = std::pair<std::string_view, std::string_view>;

struct BlamedWait {
    size_t waiter;  // in JobSummary::ranks
    std::optional<size_t> origin;
    CallName call;
    std::optional<int64_t> number;  // of a collective
    double seconds = 0;
};

struct RankSummary {
    int rank = 0;
    const Track* track = nullptr;  // null if the files have none of its tracks
    double seconds_waiting = 0;
    // The rest is of the waits whose origin it is, summed over the ranks that waited.
    double seconds_waited_for = 0;
    double seconds_late = 0;  // the part before it entered the call
    std::map<size_t, double> by_waiter = {};
    std::map<CallName, double> by_call = {};
    std::optional<BlamedWait> longest = {};
};

struct JobSummary {
    double begin = never;
    double seconds = 0;
    double clock_correction = 0;
    double seconds_without_origin = 0;  // data was on its way, or the waits formed a cycle
    std::vector<RankSummary> ranks;
    std::vector<BlamedWait> unfinished;
};

// Inits that share a process are one job here, since a wait passes from one to another. The result points into
// `timelines`, whose clocks this aligns. The earliest job is first.
std::vector<JobSummary> summarize_jobs(Timelines& timelines);

}  // namespace comm::tools::trace
