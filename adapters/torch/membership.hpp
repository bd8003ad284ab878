// Groups that take another's place, with fewer ranks or more. Ctrl-C ends each wait, and breaks the old group.
#pragma once

#include "adapters/torch/group.hpp"

namespace comm_torch {

// Of the ranks that agree that they have survived.
std::shared_ptr<Group> shrink(Group& group);
std::shared_ptr<Group> shrink_excluding(Group& group, const std::vector<int>& excluded,
                                        std::chrono::milliseconds timeout);
// Null if nobody has joined.
std::shared_ptr<Group> grow(Group& group, int newcomers);
// The newcomer's side of that. An empty `job_file` leaves it to COMM_JOB_FILE.
std::shared_ptr<Group> join(const Identity& identity, const std::string& job_file, std::chrono::milliseconds timeout);

}  // namespace comm_torch
