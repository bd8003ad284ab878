// Persistent calls: a group that is recorded once, and started many times.
#include "lib/api/group.hpp"

namespace comm {

// The requests of a recording's latest starts, which later starts use again.
class RequestCache {
public:
    struct Entry : Request {
        comm_request handle{.request = {}, .embedded = true};
    };

    std::shared_ptr<Entry> take() {
        const std::scoped_lock lock(mutex_);
        auto* const unused = std::ranges::find(entries_, 1, [](const auto& entry) { return entry.use_count(); });
        if (unused == entries_.end()) return entries_[made_++ % entries_.size()] = std::make_shared<Entry>();
        // Unlike `use_count`, dropping a copy synchronises with the threads that dropped theirs.
        std::shared_ptr<Entry>{*unused}.reset();
        (*unused)->renew();
        return *unused;
    }

private:
    std::mutex mutex_;
    std::array<std::shared_ptr<Entry>, 4> entries_;  // a driver may still hold one that its caller has freed
    size_t made_ = 0;
};

}  // namespace comm

using namespace comm;

// Its calls never change once it is made, so the tasks of starts that overlap share them.
struct comm_persistent {
    explicit comm_persistent(std::vector<Batch::Entry> calls) : calls_(std::move(calls)), batch_(calls_) {
        for (const auto& [communicator, call] : calls_) {
            // One that came from another recording has its plan, and may be running.
            if (!is_message(call->signature.kind) && !call->plan)
                call->plan = communicator->engine().collectives().plans().plan_apart(*call);
            lifetimes_.push_back(communicator->lifetime());
        }
    }

    [[nodiscard]] bool inherited() const { return generation_ != fork_generation(); }

    void start(comm_request_t* request) {
        try {
            if (calls_.size() == 1 && request == nullptr && !lifetimes_.front().expired()) {
                const auto& [communicator, call] = calls_.front();
                if (!call->on_stream && !in_group()) return communicator->engine().run(*call);
            }
            start_as_group(request);
        } catch (const std::bad_alloc&) {
            const Error error = current_error();
            for (size_t i = 0; i < calls_.size(); ++i) {
                if (!lifetimes_[i].expired()) calls_[i].communicator->fail(error, "to start a call");
            }
            throw;
        }
    }

private:
    // Out of line, so that a blocking start pays nothing for its frame.
    [[gnu::noinline]] void start_as_group(comm_request_t* request) {
        try {
            check_room_in_group(calls_.size());
            for (size_t i = 0; i < calls_.size(); ++i) check(i);
        } catch (const Error&) {
            for (size_t i = 0; i < calls_.size(); ++i) {
                if (!lifetimes_[i].expired() && !is_message(calls_[i].call->signature.kind))
                    dispatch_refusal(*calls_[i].communicator);
            }
            throw;
        }
        if (in_group()) return add_to_group(calls_, request);
        const std::shared_ptr<RequestCache::Entry> begun = requests_.take();
        if (request == nullptr) return batch_.run(*begun);
        batch_.begin(*begun, std::nullopt);
        begun->handle.request = begun;
        *request = &begun->handle;
    }

    // What can have changed since the call was recorded.
    void check(size_t index) const {
        const auto& [communicator, call] = calls_[index];
        if (lifetimes_[index].expired()) {
            throw Error(COMM_ERR_ARGUMENT, "persistent has {} on a communicator that has been destroyed",
                        describe(call->signature));
        }
    }

    std::vector<Batch::Entry> calls_;
    std::vector<std::weak_ptr<void>> lifetimes_;  // of each call's communicator
    Batch batch_;
    RequestCache requests_;
    unsigned generation_ = fork_generation();
};

comm_status_t comm_group_end_persistent(comm_persistent_t* persistent) {
    return guarded([&] {
        required(persistent, "persistent") = nullptr;
        std::vector<Batch::Entry> calls = record_group();  // first, so that the group ends even if memory does
        *persistent = new comm_persistent(std::move(calls));
    });
}

comm_status_t comm_start(comm_persistent_t persistent, comm_request_t* request) {
    const comm_status_t status = guarded([&] {
        if (request != nullptr) *request = nullptr;
        if (required(persistent, "persistent").inherited())
            throw Error(COMM_ERR_ARGUMENT, "persistent belongs to the process that forked this one");
        persistent->start(request);
    });
    if (status != COMM_OK) note_refusal();
    return status;
}

comm_status_t comm_persistent_free(comm_persistent_t persistent) {
    // In a forked child, what its calls hold is the parent's to free.
    if (persistent != nullptr && !persistent->inherited()) delete persistent;
    return COMM_OK;
}
