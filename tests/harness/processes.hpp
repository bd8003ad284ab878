// Runs a function as the ranks of a job, each a forked process in which doctest's assertions work.
// The test's own process must have one thread, so it should not call the library itself.
#pragma once

#include <comm/comm.h>

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tests/harness/meeting.hpp"

namespace harness {

using Environment = std::map<std::string, std::string>;

struct Job {
    int size = 2;
    Environment environment = {};
    std::function<Environment(int rank)> environment_of = {};  // wins over `environment`
    std::vector<int> victims = {};  // ranks that may die by SIGKILL, or stall: they are killed when the others are done
    std::chrono::milliseconds watchdog = std::chrono::minutes(5);
    std::function<void(int rank)> prepare = {};  // runs in each process before all else, so before init
};

// One process's place in its job. Nothing here calls the library.
class Process {
public:
    Process(Meeting& meeting, int own_rank, int job_size) : rank(own_rank), size(job_size), meeting_(meeting) {}

    // For comm_init_custom, any number of times.
    [[nodiscard]] comm_bootstrap_t bootstrap();
    void barrier();
    template <class T>
    std::vector<T> allgather(const T& mine) {
        std::vector<T> all(static_cast<size_t>(size));
        meeting_.allgather(rank, &mine, all.data(), sizeof mine, -1);
        return all;
    }
    // Known once the two have met, in init or a barrier.
    [[nodiscard]] pid_t pid_of(int peer) const { return meeting_.pid(peer); }
    // What this rank is doing, for the report if it fails, crashes or hangs.
    void note(std::string_view text) { meeting_.set_note(rank, text); }

    const int rank;
    const int size;

private:
    Meeting& meeting_;
};

// Returns a line for each rank that failed an assertion, threw, crashed or outlived the watchdog. None is left running.
std::string failures_of(const Job& job, const std::function<void(Process&)>& body);

// The same, failing the test case with those lines.
void run_processes(const Job& job, const std::function<void(Process&)>& body);

}  // namespace harness
