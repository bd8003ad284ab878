#include "meeting.hpp"

#include <sched.h>

#include <chrono>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "error.hpp"
#include "process.hpp"

namespace comm::mpi {

Meeting::Meeting(Comm comm) : comm_(comm) {
    int length = 0;
    check(pmpi.Comm_rank(comm, &rank_));
    check(pmpi.Comm_size(comm, &size_));
    check(pmpi.Comm_get_name(comm, name_.data(), &length));
}

void Meeting::allgather(const void* mine, void* all, size_t bytes) const {
    const size_t all_bytes = bytes * static_cast<size_t>(size_);
    const auto count = static_cast<int>(bytes);
    auto buffer = std::make_unique_for_overwrite<std::byte[]>(bytes + all_bytes);
    std::memcpy(buffer.get(), mine, bytes);
    Request request = {};
    check(pmpi.Iallgather(buffer.get(), count, pmpi.byte, &buffer[bytes], count, pmpi.byte, comm_, &request));
    std::byte* const in_use = buffer.release();  // for good if the wait fails: MPI cannot cancel a collective
    await(request);
    buffer.reset(in_use);
    std::memcpy(all, &buffer[bytes], all_bytes);
}

void Meeting::await(Request& request) const {
    const auto start = std::chrono::steady_clock::now();
    bool warned = false;
    while (true) {
        int done = 0;
        check(pmpi.Test(&request, &done, status_ignore()));
        if (done != 0) return;
        const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        if (process->timeout >= 0 && seconds > process->timeout) {
            throw Error(err_other, lateness("timed out after", seconds));
        }
        if (seconds > 60 && !std::exchange(warned, true)) log("warning", lateness("has waited for", seconds));
        sched_yield();
    }
}

std::string Meeting::lateness(const char* event, double seconds) const {
    return std::string("the first collective on ") + (name() != nullptr ? name() : "a communicator") + " " + event +
           " " + std::to_string(std::lround(seconds)) + " s: not all of its " + std::to_string(size_) +
           " ranks have entered it";
}

}  // namespace comm::mpi
