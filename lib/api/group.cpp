#include "lib/api/group.hpp"

#include <algorithm>
#include <cmath>

#include "lib/api/handles.hpp"
#include "lib/api/streams.hpp"

namespace comm {
namespace {

bool has_ordered(const Share& share) { return std::ranges::any_of(share.calls, &Call::ordered); }

// Beside calls on streams, one that moves no bytes is no reason to block, unless waiting is its whole purpose.
bool needs_host(const Call& call) {
    return !call.ordered && (call.signature.verb == Verb::barrier || !call.input.empty() || !call.output.empty());
}

void wait_for(Request& request) {
    request.wait_until(Clock::now() + forever);  // the threads that drive its calls keep their deadlines
    request.check();
}

// Calls that will begin together.
class Batch {
public:
    void add(Communicator& communicator, Call call) {
        auto share = std::ranges::find(shares_, &communicator, &Share::communicator);
        if (share == shares_.end()) share = shares_.insert(share, {&communicator, {}});
        share->calls.reserve(std::bit_ceil(share->calls.size() + 1));  // so that the request never has a stray call
        any_ordered_ |= call.ordered;
        needs_host_ |= needs_host(call);
        share->calls.push_back(&request_->add(std::move(call)));
    }

    [[nodiscard]] const std::shared_ptr<Request>& request() const { return request_; }
    [[nodiscard]] bool uses(const Communicator& communicator) const {
        return std::ranges::find(shares_, &communicator, &Share::communicator) != shares_.end();
    }

    // With `patience`, this thread drives the last communicator, and progress threads any others.
    std::shared_ptr<Request> begin(std::optional<Duration> patience) && {
        request_->arm();
        if (any_ordered_) begin_on_streams();
        for (const Share& share : shares_)
            share.communicator->engine().submit(share.calls, &share == &shares_.back() ? patience : std::nullopt);
        return std::move(request_);
    }

    // Begins the calls, and returns when those on streams are queued and the others are done.
    void run() && {
        const std::shared_ptr<Request> begun = std::move(*this).begin(forever);
        if (!any_ordered_ || needs_host_) return wait_for(*begun);
        if (failure_) throw Error(*failure_);
    }

private:
    // Leaves no share behind. Those without streams go first, since queueing a kernel may block.
    void begin_on_streams() {
        std::erase_if(shares_, [](const Share& share) {
            if (has_ordered(share)) return false;
            share.communicator->engine().submit(share.calls, std::nullopt);
            return true;
        });
        failure_ = submit_on_streams(std::exchange(shares_, {}));
    }

    std::shared_ptr<Request> request_ = std::make_shared<Request>();
    std::vector<Share> shares_;
    bool any_ordered_ = false;
    bool needs_host_ = false;
    std::optional<Error> failure_;
};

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
    Batch alone;
    alone.add(communicator, std::move(call));
    std::move(alone).run();
}

}  // namespace

void dispatch(Communicator& communicator, Call& call) {
    if (group_depth == 0 && !call.ordered) return communicator.engine().run(call);
    add_or_queue(communicator, call);
}

void dispatch_refusal(Communicator& communicator) {
    Call refusal(Verb::refused);
    if (group_depth > 0) return open_batch->add(communicator, std::move(refusal));
    if (communicator.engine().idle()) return communicator.engine().run(refusal);
    Batch alone;
    alone.add(communicator, std::move(refusal));
    std::move(alone).begin(std::nullopt);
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
        wait_for(request_of(request));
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
