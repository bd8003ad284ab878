// What the tests of growing share. A job's first processes are its members, and the rest are newcomers.
#pragma once

#include "tests/faults/faults.hpp"
#include "tests/join/folder.hpp"

namespace growing {

using faults::Comm;
using faults::Process;
using faults::sleep_for;
using faults::Tally;
using namespace std::chrono_literals;

// Runs `body` in each process, with COMM_JOB_FILE in a new folder. The first `members` have called init.
// The others get an empty communicator, once that init is over.
void run(int members, faults::Job job, const std::function<void(Process&, Comm&, const Folder&)>& body);

comm_config_t with_timeout(const char* timeout);
// Replaces `comm` by what comm_grow or comm_shrink makes of it, if that succeeds.
comm_status_t grow(Comm& comm, int newcomers, const char* timeout = nullptr);
comm_status_t shrink(Comm& comm);
// Checks that `comm` works, and has that many members and newcomers.
void check_grown(comm_t comm, int members, int newcomers);

// Returns once this process, which logs at the level `info` after `capture_log`, has seen that many newcomers come.
void await_newcomers(int count);
std::string log_so_far();

}  // namespace growing
