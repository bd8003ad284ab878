#include "lib/api/group.hpp"

#include <pthread.h>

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

    bool uses(const Communicator& communicator) {
        for (; indexed_ < calls.size(); ++indexed_) used_.insert(calls[indexed_].communicator);
        return used_.contains(&communicator);
    }

    [[nodiscard]] bool has_room_for(size_t more) const { return calls.size() + more <= COMM_MAX_GROUP_CALLS; }

    // Nothing if only the outermost group is open.
    std::optional<Mark> end_nested() {
        if (nested.empty()) return std::nullopt;
        const Mark mark = nested.back();
        nested.pop_back();
        return mark;
    }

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
    std::shared_ptr<Request> request = std::make_shared<Request>();

private:
    std::set<const Communicator*> used_;  // by the first `indexed_` calls
    size_t indexed_ = 0;
};

// Owned. A thread_local with a destructor would slow each call, and glibc aborts if it has no memory to register one.
thread_local Group* open_group = nullptr;  // NOLINT(*-non-const-global-variables): the API defines groups per thread

std::unique_ptr<Group> close_group() { return std::unique_ptr<Group>(std::exchange(open_group, nullptr)); }

// A nested group may have given out its request, which another thread could be waiting for.
void abandon_group(void* /*value*/) {
    if (const std::unique_ptr<Group> group = close_group()) {
        group->request->cancel(
            Error::literal(COMM_ERR_ARGUMENT, "request belongs to a group whose thread ended without comm_group_end"));
    }
}

// For a thread that ends inside a group, on which the key has any value but null.
const std::optional<pthread_key_t> thread_end = [] {
    pthread_key_t key{};
    return pthread_key_create(&key, abandon_group) == 0 ? std::optional(key) : std::nullopt;
}();

void start_group() {
    if (open_group == nullptr) {
        open_group = new Group;
        if (thread_end) pthread_setspecific(*thread_end, &thread_end);
        return;
    }
    if (open_group->nested.size() == COMM_MAX_GROUP_CALLS) {
        throw Error(COMM_ERR_ARGUMENT, "{} groups are nested already, which is the limit: is a comm_group_end missing?",
                    COMM_MAX_GROUP_CALLS);
    }
    open_group->nested.push_back({open_group->calls.size(), open_group->refusals});
}

Group& group_to_end(const char* function) {
    if (open_group == nullptr) throw Error(COMM_ERR_ARGUMENT, "{} has no comm_group_start on this thread", function);
    return *open_group;
}

// The group ends even if this fails.
void end_group(comm_request_t* request, std::optional<Duration> patience) {
    if (request != nullptr) *request = nullptr;
    Group& group = group_to_end("comm_group_end");
    const std::optional<Group::Mark> mark = group.end_nested();
    const std::unique_ptr<Group> outermost = mark ? nullptr : close_group();
    try {
        std::unique_ptr<comm_request> handle(request == nullptr ? nullptr : new comm_request{group.request});
        if (outermost) {
            const Batch batch(group.calls);
            request == nullptr ? batch.run(*group.request) : batch.begin(*group.request, patience);
        }
        if (request != nullptr) *request = handle.release();
    } catch (const std::bad_alloc&) {
        const Error error = current_error();
        for (const Batch::Entry& entry : std::span(group.calls).subspan(mark ? mark->calls : 0))
            entry.communicator->fail(error, "to begin a group");
        outermost ? group.request->cancel(error) : note_refusal();
        throw;
    }
}

Batch::Entry entry_for(Communicator& communicator, Call& call) {
    return {&communicator, std::make_shared<Call>(std::move(call))};
}

Error group_is_full() {
    return {COMM_ERR_ARGUMENT, "the open group would pass the limit of {} calls: end it sooner", COMM_MAX_GROUP_CALLS};
}

// Out of line, so that a blocking call pays nothing for its frame.
[[gnu::noinline]] void add_or_queue(Communicator& communicator, Call& call) {
    if (open_group == nullptr)
        return Batch(std::array{entry_for(communicator, call)}).run(*std::make_shared<Request>());
    if (open_group->has_room_for(1)) return open_group->calls.push_back(entry_for(communicator, call));
    if (!is_message(call.signature.kind)) dispatch_refusal(communicator);
    throw group_is_full();
}

}  // namespace

bool in_group() { return open_group != nullptr; }

void dispatch(Communicator& communicator, Call& call) {
    if (open_group == nullptr && !call.on_stream) return communicator.engine().run(call);
    add_or_queue(communicator, call);
}

void check_room_in_group(size_t calls) {
    if (open_group != nullptr && !open_group->has_room_for(calls)) throw group_is_full();
}

void add_to_group(std::span<const Batch::Entry> calls, comm_request_t* request) {
    std::unique_ptr<comm_request> handle(request == nullptr ? nullptr : new comm_request{open_group->request});
    open_group->calls.insert(open_group->calls.end(), calls.begin(), calls.end());
    if (request != nullptr) *request = handle.release();
}

void dispatch_refusal(Communicator& communicator) {
    note_refusal();
    Call refusal(CallKind::refused, communicator.engine().host());
    if (open_group != nullptr) return open_group->calls.push_back(entry_for(communicator, refusal));
    if (communicator.engine().idle()) return communicator.engine().run(refusal);
    Batch(std::array{entry_for(communicator, refusal)}).begin(*std::make_shared<Request>(), std::nullopt);
}

void note_refusal() noexcept {
    if (open_group != nullptr) ++open_group->refusals;
}

std::vector<Batch::Entry> record_group() {
    Group& group = group_to_end("comm_group_end_persistent");
    const Error refused =
        Error::literal(COMM_ERR_ARGUMENT, "the group is not recorded, since one of its calls was refused");
    if (const std::optional<Group::Mark> mark = group.end_nested()) {
        const OnExit rewind([&] { group.rewind(*mark); });
        if (group.refusals > mark->refusals) throw Error(refused);
        return {group.calls.begin() + static_cast<ptrdiff_t>(mark->calls), group.calls.end()};
    }
    const std::unique_ptr<Group> ended = close_group();
    group.request->cancel(
        Error::literal(COMM_ERR_ARGUMENT, "request belongs to a group that was recorded: get one from comm_start"));
    if (group.refusals > 0) throw Error(refused);
    return std::move(group.calls);
}

void check_not_grouped(Communicator& communicator, const char* function) {
    if (is_reducing_for(&communicator.engine().host())) throw call_from_reduction();
    if (open_group != nullptr && open_group->uses(communicator)) {
        throw Error(COMM_ERR_ARGUMENT, "comm has calls in an open group: call comm_group_end before {}", function);
    }
}

void check_not_grouped(const Request& request) {
    if (open_group != nullptr && open_group->request.get() == &request) {
        throw Error(COMM_ERR_ARGUMENT, "request belongs to a group that this thread has not ended");
    }
}

void forget_group() noexcept {
    std::ignore = close_group().release();  // what its calls hold is the parent's to free
}

}  // namespace comm

using namespace comm;

comm_status_t comm_group_start() { return guarded(start_group); }

comm_status_t comm_group_end(comm_request_t* request) {
    return guarded([&] { end_group(request, std::nullopt); });
}

comm_status_t comm_group_end_here(comm_request_t* request, double patience) {
    return guarded([&] {
        required(request, "request") = nullptr;
        end_group(request, checked_seconds(patience, "patience"));
    });
}
