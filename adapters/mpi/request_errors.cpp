#include "request_errors.hpp"

#include <atomic>

#include "communicator.hpp"

namespace comm::mpi {
namespace {

std::atomic<size_t>& failed_requests() {
    static std::atomic<size_t> count = 0;
    return count;
}

Outcome*& freed_failures() {
    thread_local Outcome* first = nullptr;
    return first;
}

}  // namespace

Outcome& Outcome::start(Comm comm) {
    const auto query = [](void*, Status* status) {
        pmpi.Status_set_cancelled(status, 0);
        return pmpi.Status_set_elements(status, pmpi.byte, 0);
    };
    auto outcome = std::make_unique<Outcome>();
    outcome->comm_ = comm;
    check(pmpi.Grequest_start(query, free, [](void*, int) { return success; }, outcome.get(), &outcome->request_));
    return *outcome.release();
}

void Outcome::complete(int code) {
    code_ = code;
    if (code != success) ++failed_requests();
    pmpi.Grequest_complete(request_);
}

bool Outcome::any_failed() { return failed_requests().load(std::memory_order_relaxed) > 0; }

int Outcome::free(void* own) {
    std::unique_ptr<Outcome> outcome(static_cast<Outcome*>(own));
    if (outcome->code_ == success) return success;
    outcome->next_ = freed_failures();
    freed_failures() = outcome.release();
    return success;
}

int Outcome::raise_failures(int code, std::span<const Request> requests, const Statuses* several) {
    if (freed_failures() == nullptr) return code;
    const bool has_statuses = several != nullptr && several->array != status_ignore();
    const size_t count =
        has_statuses && several->done != nullptr ? static_cast<size_t>(*several->done) : requests.size();
    for (size_t i = 0; has_statuses && code == success && i < count; ++i) error_of(several->array, i) = success;

    Outcome last;
    while (const std::unique_ptr<Outcome> failed{freed_failures()}) {
        freed_failures() = failed->next_;
        --failed_requests();
        last = *failed;
        for (size_t i = 0; has_statuses && i < count; ++i) {
            const size_t index = several->indices != nullptr ? static_cast<size_t>(several->indices[i]) : i;
            if (requests[index] == last.request_) error_of(several->array, i) = last.code_;
        }
    }
    return raise(Communicator::for_errors(last.comm_), several != nullptr ? err_in_status : last.code_);
}

}  // namespace comm::mpi
