#include "adapters/python/request.hpp"

#include <algorithm>
#include <deque>
#include <limits>

namespace comm_python {
namespace {

// The longest that a wait goes without a look at Python's signals.
constexpr double slice_seconds = 0.05;

// Never destroyed: at exit there is no interpreter left to take the arrays back.
std::deque<std::shared_ptr<Request>>& requests_in_flight() {
    static auto& requests = *new std::deque<std::shared_ptr<Request>>;
    return requests;
}

}  // namespace

void Batch::add_handle(const std::shared_ptr<Handle>& handle) {
    if (handles_.empty() || handles_.back() != handle) handles_.push_back(handle);
}

void Batch::add(std::shared_ptr<const Call> call) {
    add_handle(call->handle);
    (call->stream != nullptr ? on_streams_ : on_host_) = true;
    entries_.emplace_back(std::move(call));
}

void Batch::add(std::shared_ptr<const Persistent> persistent) {
    const Batch& recorded = persistent->batch();
    for (const std::shared_ptr<Handle>& handle : recorded.handles_) add_handle(handle);
    on_streams_ |= recorded.on_streams_;
    on_host_ |= recorded.on_host_;
    entries_.emplace_back(std::move(persistent));
}

template <class End>
std::optional<Failure> Batch::submit(End end) const {
    std::vector<Handle::Use> uses;
    uses.reserve(handles_.size());
    try {
        for (const std::shared_ptr<Handle>& handle : handles_) uses.emplace_back(*handle);
    } catch (const Failure&) {
        refuse_collectives();
        throw;
    }
    const WithoutGil others_run;
    check(comm_group_start());
    std::optional<Failure> refusal;
    const auto note = [&](comm_status_t status) {
        if (status != COMM_OK && !refusal) refusal.emplace(status, comm_last_error());
    };
    for (const auto& entry : entries_) {
        const auto* const call = std::get_if<0>(&entry);
        note(call != nullptr ? (*call)->submit(**call) : comm_start(std::get<1>(entry)->get(), nullptr));
    }
    note(end());
    return refusal;
}

void Batch::refuse_collectives() const {
    for (const auto& entry : entries_) {
        if (const auto* const call = std::get_if<0>(&entry)) {
            if ((*call)->kind != Call::Kind::message) (*call)->handle->refuse_collective();
        } else {
            std::get<1>(entry)->batch().refuse_collectives();
        }
    }
}

nb::handle Request::open_variable() {
    static const nb::handle variable = PyContextVar_New("libcomm.group", Py_None);
    return variable;
}

Request* Request::open() {
    PyObject* value = nullptr;
    if (PyContextVar_Get(open_variable().ptr(), nullptr, &value) != 0) throw nb::python_error();
    auto* const request = nb::cast<Request*>(nb::steal(value));
    // A task keeps the variables that it started with, though the group has ended since.
    return request != nullptr && request->state_ == State::open ? request : nullptr;
}

bool Request::any_abandoned(const Handle& handle) {
    sweep();
    return std::ranges::any_of(requests_in_flight(), [&](const std::shared_ptr<Request>& request) {
        const auto& used = request->batch.handles();
        return request->abandoned_ && std::ranges::count(used, &handle, &std::shared_ptr<Handle>::get) > 0;
    });
}

void Request::sweep(size_t most) {
    auto& requests = requests_in_flight();
    // An array's destructor may run Python, and so come back here.
    for (size_t left = std::min(most, requests.size()); left > 0 && !requests.empty(); --left) {
        std::shared_ptr<Request> request = std::move(requests.front());
        requests.pop_front();
        if (!request->poll(0)) requests.push_back(std::move(request));
    }
}

void Request::launch(bool will_wait) {
    state_ = State::unbegun;
    // Each launch adds one at most, so the done ones never pile up.
    sweep(2);
    comm_request_t request = nullptr;
    const std::optional<Failure> refusal = batch.submit(
        [&] { return will_wait ? comm_group_end_here(&request, slice_seconds) : comm_group_end(&request); });
    if (request != nullptr) {
        request_.reset(request);
        state_ = State::in_flight;
        if (!poll(0)) requests_in_flight().push_back(shared_from_this());
    }
    if (refusal) throw Failure(*refusal);
}

void Request::run() {
    const bool will_wait = !batch.on_streams();
    launch(will_wait);
    if (will_wait) {
        wait(std::nullopt);
        return;
    }
    for (const std::shared_ptr<Handle>& handle : std::vector(batch.handles())) handle->check_unbroken();
    report();
}

void Request::drop() { take().refuse_collectives(); }

Batch Request::take() {
    state_ = State::unbegun;
    return std::exchange(batch, {});
}

void Request::require_begun() const {
    if (state_ == State::open) refuse("the request's calls begin only when its outermost group ends");
    if (state_ == State::unbegun)
        refuse(
            "the request's calls have not begun: its group has raised, was recorded, or is ending on another thread");
}

bool Request::poll(double seconds) {
    if (state_ == State::done) return true;
    int done = 0;
    const auto wait = [&] { return comm_wait_for(request_.get(), seconds, &done); };
    const comm_status_t status = seconds > 0 ? without_gil(wait) : wait();
    // With a failure that is not the calls' own, as when a reduction's function waits, they are still in flight.
    if (done == 0 && seconds > 0) check(status);
    if (done == 0 || state_ == State::done) return done != 0;
    state_ = State::done;
    if (status != COMM_OK) {
        failure_.emplace(status, comm_last_error());
        failed_on_ = batch.handles();
        for (const std::shared_ptr<Handle>& handle : failed_on_) handle->note_if_broken();
    }
    std::exchange(batch, {});  // empty before the arrays' destructors run
    return true;
}

void Request::mark_reported() const {
    for (const std::shared_ptr<Handle>& handle : failed_on_) handle->mark_reported();
}

void Request::report() const {
    if (!failure_) return;
    mark_reported();
    for (const std::shared_ptr<Handle>& handle : failed_on_) handle->rethrow_raised();
    throw Failure(*failure_);
}

bool Request::wait(std::optional<double> timeout) {
    require_begun();
    if (timeout && !(*timeout >= 0)) refuse("timeout is {}, but must be 0 or more", *timeout);
    // Counted in slices, so that a stop of the process does not use it up.
    for (double left = timeout.value_or(std::numeric_limits<double>::infinity());
         !poll(std::min(left, slice_seconds));) {
        abandoned_ = true;
        handle_signals();
        abandoned_ = false;
        left -= slice_seconds;
        if (left <= 0) return false;
    }
    report();
    return true;
}

void Request::on_done(nb::object callback) {
    require_begun();
    struct Context {
        std::shared_ptr<Request> request;
        nb::object callback;
    };
    const auto call_back = [](void* pointer, comm_status_t /*status*/) {
        const nb::gil_scoped_acquire held;
        if (!held) return;
        const std::unique_ptr<Context> context(static_cast<Context*>(pointer));
        try {
            context->request->poll(0);
            context->request->mark_reported();
            const std::optional<Failure>& failure = context->request->failure_;
            context->callback(failure ? failure->to_python() : nb::none());
        } catch (nb::python_error& error) {
            error.discard_as_unraisable(context->callback);
        }
    };
    auto context = std::make_unique<Context>(shared_from_this(), std::move(callback));
    check(without_gil([&] { return comm_request_on_done(request_.get(), call_back, context.get()); }));
    std::ignore = context.release();
}

void Persistent::record(Request& group) {
    batch_ = group.take();
    comm_persistent_t recorded = nullptr;
    const std::optional<Failure> refusal = batch_.submit([&] { return comm_group_end_persistent(&recorded); });
    persistent_.reset(recorded);
    if (refusal) throw Failure(*refusal);
}

std::shared_ptr<Request> Persistent::start(bool wait) {
    if (!persistent_) refuse("nothing is recorded: the recording is still open, or has raised");
    Request* const group = Request::open();
    std::shared_ptr<Request> request = group != nullptr ? group->shared_from_this() : std::make_shared<Request>();
    request->batch.add(shared_from_this());
    if (group == nullptr) wait ? request->run() : request->begin();
    return request;
}

}  // namespace comm_python
