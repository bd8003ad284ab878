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

// A job whose processes can `await_newcomers`, which returns once this one has seen that many come.
faults::Job logging(int size, std::vector<int> victims = {});
void await_newcomers(int count);
// Until the process is stopped or dead.
void await_halt(pid_t pid);

}  // namespace growing
