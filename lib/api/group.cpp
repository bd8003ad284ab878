#include <cmath>

#include "lib/api/handles.hpp"
#include "lib/communicator/batch.hpp"

namespace comm {
namespace {

// Apart from the batch, so that a call outside any group reads only a plain integer.
// NOLINTBEGIN(*-non-const-global-variables): the API defines groups per thread
thread_local int group_depth = 0;
thread_local std::unique_ptr<Batch> open_batch;
// NOLINTEND(*-non-const-global-variables)

Request& request_of(comm_request_t handle) {
    if (required(handle, "request").generation != fork_generation())
        throw Error(COMM_ERR_ARGUMENT, "request belongs to the process that forked this one");
    return *handle->request;
}

Duration checked_seconds(double seconds, const char* name) {
    if (std::isnan(seconds) || seconds < 0)
        throw Error(COMM_ERR_ARGUMENT, "{} is {}, and must be 0 or more", name, seconds);
    return from_seconds(seconds);
}

void end_group(comm_request_t* request, std::optional<Duration> patience) {
    if (request != nullptr) *request = nullptr;
    if (group_depth == 0) throw Error(COMM_ERR_ARGUMENT, "comm_group_end has no comm_group_start on this thread");
    if (group_depth > 1) {
        if (request != nullptr) *request = new comm_request{open_batch->request()};
        --group_depth;
        return;
    }
    auto handle = request == nullptr ? nullptr : std::make_unique<comm_request>();
    group_depth = 0;
    const std::unique_ptr<Batch> batch = std::move(open_batch);
    if (request == nullptr) return std::move(*batch).run();
    handle->request = std::move(*batch).begin(patience);
    *request = handle.release();
}

// Out of line, so that a blocking call pays nothing for its frame.
[[gnu::noinline]] void add_or_queue(Communicator& communicator, Call& call) {
    if (group_depth > 0) return open_batch->add(communicator, std::move(call));
    Batch(communicator, std::move(call)).run();
}

}  // namespace

void dispatch(Communicator& communicator, Call& call) {
    if (group_depth == 0 && !call.on_stream) return communicator.engine().run(call);
    add_or_queue(communicator, call);
}

void dispatch_refusal(Communicator& communicator) {
    Call refusal(CallKind::refused, communicator.engine().host());
    if (group_depth > 0) return open_batch->add(communicator, std::move(refusal));
    if (communicator.engine().idle()) return communicator.engine().run(refusal);
    Batch(communicator, std::move(refusal)).begin(std::nullopt);
}

void check_not_grouped(const Communicator& communicator, const char* function) {
    if (group_depth > 0 && open_batch->uses(communicator)) {
        throw Error(COMM_ERR_ARGUMENT, "comm has calls in an open group: call comm_group_end before {}", function);
    }
}

}  // namespace comm

using namespace comm;

comm_status_t comm_group_start() {
    return guarded([] {
        if (group_depth == 0) open_batch = std::make_unique<Batch>();
        ++group_depth;
    });
}

comm_status_t comm_group_end(comm_request_t* request) {
    return guarded([&] { end_group(request, request == nullptr ? std::optional(forever) : std::nullopt); });
}

comm_status_t comm_group_end_here(comm_request_t* request, double patience) {
    return guarded([&] {
        required(request, "request") = nullptr;
        end_group(request, checked_seconds(patience, "patience"));
    });
}

comm_status_t comm_test(comm_request_t request, int* done) { return comm_wait_for(request, 0, done); }

comm_status_t comm_wait(comm_request_t request) {
    return guarded([&] {
        if (group_depth > 0 && open_batch->request().get() == &request_of(request)) {
            throw Error(COMM_ERR_ARGUMENT, "request belongs to a group that this thread has not ended");
        }
        request_of(request).wait();
    });
}

comm_status_t comm_wait_for(comm_request_t request, double seconds, int* done) {
    return guarded([&] {
        required(done, "done") = 0;
        Request& awaited = request_of(request);
        const Duration longest = checked_seconds(seconds, "seconds");
        if (!(seconds > 0 ? awaited.wait_until(Clock::now() + longest) : awaited.done())) return;
        *done = 1;
        awaited.check();
    });
}

comm_status_t comm_request_on_done(comm_request_t request, comm_callback_t callback, void* context) {
    return guarded([&] {
        required(callback, "callback");
        Request& awaited = request_of(request);
        awaited.on_done([=, held = awaited.shared_from_this()] { callback(context, guarded([&] { held->check(); })); });
    });
}

comm_status_t comm_request_free(comm_request_t request) {
    delete request;
    return COMM_OK;
}
