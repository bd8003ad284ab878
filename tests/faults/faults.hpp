// What the tests of failures share. The harness's timeout is two minutes, so a test that expects another status than
// COMM_ERR_TIMEOUT proves promptness without a clock.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "tests/harness/ranks.hpp"

namespace faults {

using namespace std::chrono_literals;
using harness::Job;
using harness::Process;
using std::chrono::microseconds;
using std::this_thread::sleep_for;

// Owns a communicator.
struct Comm {
    Comm() = default;
    // Joins the job, and waits for the others: a failure also ends the calls that slower ranks are still in.
    explicit Comm(Process& self);
    Comm(const Comm&) = delete;
    Comm& operator=(const Comm&) = delete;
    ~Comm() { comm_destroy(handle); }

    operator comm_t() const { return handle; }  // NOLINT(google-explicit-constructor): it stands for the handle
    comm_status_t destroy();
    // Calls `after_allgather` between the bootstrap's allgather, whose result it may change, and the first connection.
    comm_status_t init(Process& self, const std::function<void(std::span<std::byte> peer_infos)>& after_allgather = {});
    // A copy of `parent` with a short timeout, which init could miss on a busy machine.
    void copy(comm_t parent, const char* timeout);

    comm_t handle = nullptr;
};

// A count that a test's processes share, for those that remain when the harness's barrier has lost some.
class Tally {
public:
    Tally();
    Tally(const Tally&) = delete;
    Tally& operator=(const Tally&) = delete;
    ~Tally();

    void add(int amount = 1) const { *count_ += amount; }
    [[nodiscard]] int count() const { return *count_; }
    void await(int count) const;
    void meet(int count) const;

private:
    std::atomic<int>* count_;
};

unsigned number_from(const char* variable, unsigned otherwise);

// Runs `body` for each index at once, in processes of their own, since most of these tests sleep.
void side_by_side(size_t count, const std::function<void(size_t index)>& body);
// Runs `test` for shared memory and for TCP, or for the transport that FAULTS_TRANSPORT names.
void on_each_transport(const std::function<void()>& test);
void run_on_each_transport(const Job& job, const std::function<void(Process&)>& body);

// Has the kernel send this process a signal, wherever it is by then.
void signal_after(int signal, microseconds delay, std::chrono::seconds repeat = {});
void freeze_after(microseconds delay, microseconds duration);
[[noreturn]] void die();
[[noreturn]] void idle();

// Takes over this process's standard error, and reads the library's first line there, if there is one yet.
void capture_log();
std::string first_logged();

// How a message begins to name a rank.
std::string named(int rank);
// Sums `count` numbers from every rank, and fails the test if it returns COMM_OK with a wrong result.
comm_status_t sum(comm_t comm, size_t count = 1);
comm_status_t sum_until_failure(comm_t comm, size_t count = 1);
// Runs small and large calls, and passes a message round the ring.
void exercise(comm_t comm);
// Makes no call, and returns what breaks the communicator.
comm_status_t await_failure(comm_t comm);
// Checks that `comm` works and has these ranks of its parent.
void check_survivors(comm_t comm, int old_rank, const std::vector<int>& old_ranks);

}  // namespace faults
