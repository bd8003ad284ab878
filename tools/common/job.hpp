// The ranks that run a tool together, however they were started.
#pragma once

#include <comm/comm.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace comm::tools {

// A mistake on the command line. It ends the tool with status 2, and any other failure with 1.
struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Throws the library's message.
void check(comm_status_t status);

// As in "0.1.0".
[[nodiscard]] std::string library_version();

// Runs `body`, and turns what it throws into a message and an exit status.
int guarded(std::string_view speaker, const std::function<int()>& body);

// One rank's view of the job. Every rank must make the same calls to `gather` and `gather_text`.
class Job {
public:
    Job(comm_t comm, std::string_view meeting) : comm_(comm), meeting_(meeting) {}

    [[nodiscard]] comm_t comm() const { return comm_; }
    [[nodiscard]] int rank() const { return comm_get_rank(comm_); }
    [[nodiscard]] int size() const { return comm_get_size(comm_); }
    // The function through which the ranks met.
    [[nodiscard]] std::string_view meeting() const { return meeting_; }

    template <class T>
        requires std::is_trivially_copyable_v<T>
    [[nodiscard]] std::vector<T> gather(const T& mine) const {
        std::vector<T> all(static_cast<size_t>(size()));
        check(comm_allgather(&mine, all.data(), sizeof(T), COMM_UINT8, comm_, nullptr));
        return all;
    }
    [[nodiscard]] std::vector<std::string> gather_text(std::string mine) const;

private:
    comm_t comm_;
    std::string_view meeting_;
};

// Runs `body` on every rank, and returns the exit status of this process. With `local_ranks` above 0 it starts that
// many ranks itself; otherwise this process is one rank of its launcher's job, or the only one.
int run_job(std::string_view tool, int local_ranks, const std::function<int(const Job&)>& body);

// Runs `body` on `threads` ranks in each of the job's processes, numbered process by process.
int run_threads(std::string_view tool, const Job& processes, int threads, const std::function<int(const Job&)>& body);

// Runs `body`, and then destroys the job's communicator. If `body` throws, the peers are told.
void run_and_destroy(const Job& job, const std::function<void(const Job&)>& body);

}  // namespace comm::tools
