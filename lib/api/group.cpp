#include "lib/api/group.hpp"

#include <set>

namespace comm {
namespace {

// A thread's outermost group, with those nested in it.
class Group {
public:
    // How far the outermost group had come when a nested one started.
    struct Mark {
        size_t calls = 0;
        size_t refusals = 0;
    };

    // Made on first need, since a group that is recorded has none.
    const std::shared_ptr<Request>& shared_request() {
        if (!request) request = std::make_shared<Request>();
        return request;
    }

    bool uses(const Communicator& communicator) {
        for (; indexed_ < calls.size(); ++indexed_) used_.insert(calls[indexed_].communicator);
        return used_.contains(&communicator);
    }

    [[nodiscard]] bool has_room_for(size_t more) const { return calls.size() + more <= COMM_MAX_GROUP_CALLS; }

    void rewind(Mark mark) noexcept {
        calls.resize(mark.calls);
        refusals = mark.refusals;
        if (indexed_ <= mark.calls) return;
        used_.clear();
        indexed_ = 0;
    }

    std::vector<Batch::Entry> calls;
    size_t refusals = 0;
    std::vector<Mark> nested;
    std::shared_ptr<Request> request;

private:
    std::set<const Communicator*> used_;  // by the first `indexed_` calls
    size_t indexed_ = 0;
};

// The flag is apart from the group, so that a call outside any group reads only a plain variable.
// NOLINTBEGIN(*-non-const-global-variables): the API defines groups per thread
thread_local bool grouping = false;
thread_local std::unique_ptr<Group> open_group;
// NOLINTEND(*-non-const-global-variables)

Group& group_to_end(const char* function) {
    if (!grouping) throw Error(COMM_ERR_ARGUMENT, "{} has no comm_group_start on this thread", function);
    return *open_group;
}

std::unique_ptr<Group> close_group() {
    grouping = false;
    return std::move(open_group);
}

// Calls that are lost would leave this rank out of step with its peers.
void abandon(const Group& group) {
    const Error error = current_error();
    for (const Batch::Entry& entry : group.calls) entry.communicator->fail(error, "to begin a group");
    group.request->cancel(error);
}

void end_group(comm_request_t* request, std::optional<Duration> patience) {
    if (request != nullptr) *request = nullptr;
    Group& group = group_to_end("comm_group_end");
    if (!group.nested.empty()) {
        if (request != nullptr) *request = new comm_request{group.shared_request()};
        return group.nested.pop_back();
    }
    const std::shared_ptr<Request>& begun = group.shared_request();
    std::unique_ptr<comm_request> handle(request == nullptr ? nullptr : new comm_request{begun});
    const std::unique_ptr<Group> ended = close_group();
    try {
        const Batch batch(group.calls);
        if (request == nullptr) return batch.run(*begun);
        batch.begin(*begun, patience);
    } catch (const std::bad_alloc&) {
        abandon(group);
        throw;
    }
    *request = handle.release();
}

Batch::Entry entry_for(Communicator& communicator, Call& call) {
    return {&communicator, std::make_shared<Call>(std::move(call))};
}

Error group_is_full() {
    return {COMM_ERR_ARGUMENT, "the open group would pass the limit of {} calls: end it sooner", COMM_MAX_GROUP_CALLS};
}

// Out of line, so that a blocking call pays nothing for its frame.
[[gnu::noinline]] void add_or_queue(Communicator& communicator, Call& call) {
    if (!grouping) return Batch(std::array{entry_for(communicator, call)}).run(*std::make_shared<Request>());
    if (open_group->has_room_for(1)) return open_group->calls.push_back(entry_for(communicator, call));
    if (!is_message(call.signature.kind)) dispatch_refusal(communicator);
    throw group_is_full();
}

}  // namespace

bool in_group() { return grouping; }

void dispatch(Communicator& communicator, Call& call) {
    if (!grouping && !call.on_stream) return communicator.engine().run(call);
    add_or_queue(communicator, call);
}

void check_room_in_group(size_t calls) {
    if (grouping && !open_group->has_room_for(calls)) throw group_is_full();
}

void add_to_group(std::span<const Batch::Entry> calls, comm_request_t* request) {
    std::unique_ptr<comm_request> handle(request == nullptr ? nullptr : new comm_request{open_group->shared_request()});
    open_group->calls.insert(open_group->calls.end(), calls.begin(), calls.end());
    if (request != nullptr) *request = handle.release();
}

void dispatch_refusal(Communicator& communicator) {
    note_refusal();
    Call refusal(CallKind::refused, communicator.engine().host());
    if (grouping) return open_group->calls.push_back(entry_for(communicator, refusal));
    if (communicator.engine().idle()) return communicator.engine().run(refusal);
    Batch(std::array{entry_for(communicator, refusal)}).begin(*std::make_shared<Request>(), std::nullopt);
}

void note_refusal() noexcept {
    if (grouping) ++open_group->refusals;
}

std::vector<Batch::Entry> record_group() {
    Group& group = group_to_end("comm_group_end_persistent");
    const Error refused(COMM_ERR_ARGUMENT, "the group is not recorded, since one of its calls was refused");
    if (!group.nested.empty()) {
        const Group::Mark mark = group.nested.back();
        group.nested.pop_back();
        const OnExit rewind([&] { group.rewind(mark); });
        if (group.refusals > mark.refusals) throw Error(refused);
        return {group.calls.begin() + static_cast<ptrdiff_t>(mark.calls), group.calls.end()};
    }
    const Error unmade(COMM_ERR_ARGUMENT, "request belongs to a group that was recorded: get one from comm_start");
    const std::unique_ptr<Group> ended = close_group();
    if (group.request) group.request->cancel(unmade);
    if (group.refusals > 0) throw Error(refused);
    return std::move(group.calls);
}

void check_not_grouped(const Communicator& communicator, const char* function) {
    if (grouping && open_group->uses(communicator)) {
        throw Error(COMM_ERR_ARGUMENT, "comm has calls in an open group: call comm_group_end before {}", function);
    }
}

void check_not_grouped(const Request& request) {
    if (grouping && open_group->request.get() == &request) {
        throw Error(COMM_ERR_ARGUMENT, "request belongs to a group that this thread has not ended");
    }
}

void forget_group() noexcept {
    if (grouping) std::ignore = close_group().release();  // what its calls hold is the parent's to free
}

}  // namespace comm

using namespace comm;

comm_status_t comm_group_start() {
    return guarded([] {
        if (grouping && open_group->nested.size() == COMM_MAX_GROUP_CALLS) {
            throw Error(COMM_ERR_ARGUMENT,
                        "{} groups are nested already, which is the limit: is a comm_group_end missing?",
                        COMM_MAX_GROUP_CALLS);
        }
        if (grouping) return open_group->nested.push_back({open_group->calls.size(), open_group->refusals});
        open_group = std::make_unique<Group>();
        grouping = true;
    });
}

comm_status_t comm_group_end(comm_request_t* request) {
    return guarded([&] { end_group(request, std::nullopt); });
}

comm_status_t comm_group_end_here(comm_request_t* request, double patience) {
    return guarded([&] {
        required(request, "request") = nullptr;
        end_group(request, checked_seconds(patience, "patience"));
    });
}
