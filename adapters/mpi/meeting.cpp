#include "meeting.hpp"

#include <sched.h>

#include <chrono>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>
#include <variant>

#include "error.hpp"
#include "process.hpp"
#include "registry.hpp"

namespace comm::mpi {
namespace {

// Open MPI's MPI_Comm_idup goes on starting non-blocking collectives on the parent, at times that differ between ranks.
// One of a meeting could be matched with one of those, which a blocking one cannot.
const Immortal<Registry<Comm, std::monostate>> parents_of_idups;

int after_idup(Comm parent, int code) {
    if (!open_mpi || code != success) return code;
    return raising(parent, [&] {
        if (parents_of_idups->insert(parent, std::make_unique<std::monostate>()).second) {
            parents_of_idups->erase_when_freed(parent, pmpi.Comm_create_keyval, pmpi.Comm_set_attr);
        }
    });
}

}  // namespace

int comm_idup(Comm comm, Comm* copy, Request* request) { return after_idup(comm, pmpi.Comm_idup(comm, copy, request)); }

int comm_idup_with_info(Comm comm, Info info, Comm* copy, Request* request) {
    if (pmpi.Comm_idup_with_info == nullptr) return comm_idup(comm, copy, request);  // hints may be ignored
    return after_idup(comm, pmpi.Comm_idup_with_info(comm, info, copy, request));
}

Meeting::Meeting(Comm comm) : comm_(comm) {
    int length = 0;
    check(pmpi.Comm_rank(comm, &rank_));
    check(pmpi.Comm_size(comm, &size_));
    check(pmpi.Comm_get_name(comm, name_.data(), &length));
}

void Meeting::allgather(const void* mine, void* all, size_t bytes) const {
    const size_t all_bytes = bytes * static_cast<size_t>(size_);
    const auto count = static_cast<int>(bytes);
    if (parents_of_idups->find(comm_) != nullptr) {
        return check(pmpi.Allgather(mine, count, pmpi.byte, all, count, pmpi.byte, comm_));
    }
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
