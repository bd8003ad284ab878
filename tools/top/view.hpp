// What comm-top shows of a job, in any format.
#pragma once

#include "tools/top/sample.hpp"

namespace comm::top {

// Bytes a second.
struct Rate {
    double sent = 0;
    double received = 0;
};

struct RankView {
    size_t rank = 0;
    std::string host;
    int64_t pid = 0;
    std::string_view state;
    Answer answer;  // blank if it gave none
    double seconds_waited_for = 0;
    double share_waited_for = 0;        // lately
    std::map<std::string, Rate> rates;  // by transport
};

struct JobView {
    std::string id;
    double age = 0;
    std::optional<size_t> straggler;
    std::string verdict;          // a sentence, with or without one
    std::vector<RankView> ranks;  // the straggler first
};

// Rates and shares are those since `before`, which may lack any job or rank.
[[nodiscard]] std::vector<JobView> view_of(const std::vector<JobSample>& before, const std::vector<JobSample>& now);

}  // namespace comm::top
