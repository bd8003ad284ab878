#pragma once

#include <array>
#include <limits>
#include <vector>

#include "tools/common/job.hpp"
#include "tools/doctor/findings.hpp"

namespace comm::doctor {

// What was measured between two ranks.
struct Link {
    int low = 0;
    int high = 0;
    std::string transport;
    double latency = std::numeric_limits<double>::infinity();  // in seconds, one way
    std::array<double, 2> bandwidth{};                         // in bytes a second: from `low`, and to it
    bool slow = false;
};

// Called by every rank, each of which gets all the links. A large job measures only some of its pairs.
std::vector<Link> measure_links(const tools::Job& job, const std::vector<std::string>& hosts);

// Lists the links, and marks those that are much slower than their like. `hosts` has each rank's.
void judge_links(Findings& findings, std::vector<Link>& links, const std::vector<std::string>& hosts);

// Called by every rank: the way that GPU buffers take between the ranks, and why. Nothing if no rank has a GPU.
void list_pairs_tiers(Findings& findings, const tools::Job& job);

}  // namespace comm::doctor
