// Calls that begin together. Every call is made through one, so that its wait can be interrupted.
//
// A group is gathered here and handed to the library whole. So no Python runs inside a group of the library's, which
// could neither be cancelled nor kept from PyTorch's calls.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "adapters/python/call.hpp"

namespace comm_python {

class Persistent;

class Batch {
public:
    void add(std::shared_ptr<const Call> call);
    void add(std::shared_ptr<const Persistent> persistent);

    // Puts the calls in a group, which `end` must end. Gives the library's first refusal.
    template <class End>
    std::optional<Failure> submit(End end) const;
    void refuse_collectives() const;

    [[nodiscard]] const std::vector<std::shared_ptr<Handle>>& handles() const { return handles_; }
    // Whether a caller need wait only until the calls are queued.
    [[nodiscard]] bool on_streams() const { return on_streams_ && !on_host_; }

private:
    void add_handle(const std::shared_ptr<Handle>& handle);

    std::vector<std::variant<std::shared_ptr<const Call>, std::shared_ptr<const Persistent>>> entries_;
    std::vector<std::shared_ptr<Handle>> handles_;
    bool on_streams_ = false;
    bool on_host_ = false;
};

// One that is not done is kept, with its arrays, whether or not Python still refers to it.
class Request : public std::enable_shared_from_this<Request> {
public:
    // The group that this thread or task has open, if any.
    static Request* open();
    // The ContextVar that holds it.
    static nb::handle open_variable();
    // Whether a call on that communicator is in flight whose wait was interrupted.
    static bool any_abandoned(const Handle& handle);
    // Looks at up to that many requests in flight, in turn, and lets go of the arrays of those that are done.
    static void sweep(size_t most = SIZE_MAX);

    Batch batch;

    // One of these four ends the group.
    void run();
    void begin() { launch(false); }
    void drop();
    Batch take();

    bool wait(std::optional<double> timeout);
    void on_done(nb::object callback);

private:
    enum class State { open, unbegun, in_flight, done };

    void launch(bool will_wait);
    void require_begun() const;
    // Waits for up to that long, and says whether it is done. It does not throw the calls' failure.
    bool poll(double seconds);
    void mark_reported() const;
    void report() const;

    State state_ = State::open;
    bool abandoned_ = false;
    std::unique_ptr<comm_request, comm_status_t (*)(comm_request_t)> request_{nullptr, comm_request_free};
    std::optional<Failure> failure_;
    std::vector<std::shared_ptr<Handle>> failed_on_;
};

class Persistent : public std::enable_shared_from_this<Persistent> {
public:
    void record(Request& group);
    // It joins the open group, if there is one.
    std::shared_ptr<Request> start(bool wait);

    [[nodiscard]] const Batch& batch() const { return batch_; }
    [[nodiscard]] comm_persistent_t get() const { return persistent_.get(); }

private:
    Batch batch_;
    std::unique_ptr<comm_persistent, comm_status_t (*)(comm_persistent_t)> persistent_{nullptr, comm_persistent_free};
};

}  // namespace comm_python
