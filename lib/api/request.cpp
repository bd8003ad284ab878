#include "lib/api/group.hpp"

using namespace comm;

namespace {

Request& request_of(comm_request_t handle) {
    if (required(handle, "request").inherited())
        throw Error(COMM_ERR_ARGUMENT, "request belongs to the process that forked this one");
    return *handle->request;
}

}  // namespace

comm_status_t comm_test(comm_request_t request, int* done) { return comm_wait_for(request, 0, done); }

comm_status_t comm_wait(comm_request_t request) {
    return guarded([&] {
        Request& awaited = request_of(request);
        check_not_grouped(awaited);
        awaited.wait();
    });
}

comm_status_t comm_wait_for(comm_request_t request, double seconds, int* done) {
    return guarded([&] {
        required(done, "done") = 0;
        Request& awaited = request_of(request);
        const Duration longest = checked_seconds(seconds, "seconds");
        if (!(seconds > 0 ? awaited.wait_until(Clock::now() + longest) : awaited.poll())) return;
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
    // In a forked child, its condition variable would wait for the threads that waited on it in the parent.
    if (request == nullptr || request->inherited()) return COMM_OK;
    const std::shared_ptr<Request> released = std::move(request->request);
    if (!request->embedded) delete request;
    return COMM_OK;
}

comm_status_t comm_set_wait_hook(comm_t comm, comm_wait_hook_t hook, void* context) {
    return guarded([&] { communicator(comm).engine().set_wait_hook({hook, context}); });
}
