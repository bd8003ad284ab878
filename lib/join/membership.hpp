#pragma once

#include "lib/job/comm_info.hpp"
#include "lib/join/job_file.hpp"
#include "lib/join/listener.hpp"

namespace comm::join {

// The ranks that newcomers dial, in order. None without a job file.
std::vector<int> contact_ranks(const CommInfo& info);

// A communicator's part in a job that newcomers can join. All that are made from it get a copy.
struct Membership {
    std::shared_ptr<Listener> listener;  // null without a job file
    uint64_t token = 0;
    // Whether its shrinks write the file. Not those of a part, or of a process's later inits, such as a framework's
    // subgroups, which would hide the rest of the job.
    bool keeps_file = false;
    bool warned = false;

    // Every rank calls these two, and the first contact writes. The second only warns: a running job goes on.
    void write_file(const CommInfo& info) const;
    void update_file(const CommInfo& info);

    // A grow closes the old job's ports, so a rank that was cut off meanwhile takes its live peers for exited. Their
    // listeners outlive that job, and remember its agreements. This throws if one of them has agreed on other
    // survivors.
    void confirm_survivors(const CommInfo& info, std::span<const uint32_t> survivors) const;
};

}  // namespace comm::join
