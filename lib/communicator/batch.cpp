#include "lib/communicator/batch.hpp"

#include <map>

#include "lib/gpu/group_launch.hpp"

namespace comm {

Batch::Batch(std::span<const Entry> entries) : calls_(entries.size()) {
    std::map<const Communicator*, size_t> later_parts;  // empty for most groups
    const auto part_for = [&](Communicator* communicator) -> Part& {
        const bool is_first = communicator == entries.front().communicator;
        const size_t index = is_first ? 0 : later_parts.try_emplace(communicator, parts_.size()).first->second;
        return index < parts_.size() ? parts_[index] : parts_.emplace_back(Part{communicator});
    };
    for (const Entry& entry : entries) ++part_for(entry.communicator).size;
    for (size_t first = 0; Part& part : parts_) part.first = std::exchange(first, first + std::exchange(part.size, 0));
    for (const auto& [communicator, call] : entries) {
        Part& part = part_for(communicator);
        calls_[part.first + part.size++] = call;
        part.on_stream |= call->on_stream;
        on_stream_ |= call->on_stream;
        // Beside calls on streams, one that moves no bytes is no reason to block, unless waiting is its whole purpose.
        needs_host_ |= !call->on_stream &&
                       (call->signature.kind == CallKind::barrier || !call->input.empty() || !call->output.empty());
    }
}

void Batch::submit(Request& request, std::optional<Duration> patience, bool reports) const {
    const std::span<Task* const> tasks = request.arm(calls_);
    // Parts without streams go first, since queueing a kernel may block.
    for (const Part& part : parts_) {
        const bool drives = !on_stream_ && &part == &parts_.back();
        if (!part.on_stream) part.communicator->engine().submit(part.among(tasks), drives ? patience : std::nullopt);
    }
    if (!on_stream_) return;
    if (const std::optional<Error> failure = submit_on_streams(tasks, reports)) throw Error(*failure);
}

void Batch::begin(Request& request, std::optional<Duration> patience) const {
    const std::optional<Batch> rest = on_stream_ ? capture(request) : std::nullopt;
    (rest ? *rest : *this).submit(request, patience, false);
}

void Batch::run(Request& request) const {
    const std::optional<Batch> rest = on_stream_ ? capture(request) : std::nullopt;
    (rest ? *rest : *this).run_now(request);
}

std::optional<Batch> Batch::capture(Request& request) const try {
    const auto for_each_call = [this](auto visit) {
        for (const Part& part : parts_) {
            std::optional<std::pair<void*, std::optional<gpu::CaptureId>>> known;  // of the call before
            for (const std::shared_ptr<const Call>& call : calls_of(part)) {
                if (call->on_stream && (!known || known->first != call->stream))
                    known = {call->stream, part.communicator->stream_queue()->workspace().capture_of(call->stream)};
                visit(part, call, call->on_stream ? known->second : std::nullopt);
            }
        }
    };
    bool any = false;
    for_each_call([&](const Part&, const auto&, std::optional<gpu::CaptureId> id) { any |= id.has_value(); });
    if (!any) return std::nullopt;  // as for most calls, which so allocate nothing here

    std::map<std::optional<gpu::CaptureId>, std::vector<Entry>> by_capture;
    for_each_call([&](const Part& part, const auto& call, std::optional<gpu::CaptureId> id) {
        by_capture[id].push_back({part.communicator, std::const_pointer_cast<Call>(call)});
    });
    for (const auto& [id, entries] : by_capture) {
        if (id) Batch(entries).add_to_graph();
    }
    return Batch(by_capture[std::nullopt]);
} catch (const Error& error) {
    request.cancel(error);
    throw;
}

// Nothing has run, so a failure of the capture leaves the communicators as they were.
void Batch::add_to_graph() const {
    std::vector<gpu::Launcher*> launchers;
    for (const Part& part : parts_) {
        if (part.communicator->control().broken()) throw part.communicator->engine().failure();
        launchers.push_back(&part.communicator->stream_queue()->launcher());
    }
    gpu::GroupLaunch launch;
    launch.lock(launchers);
    const OnExit follow([this] {
        for (const Part& part : parts_) part.communicator->engine().submit_launched({});
    });
    for (size_t i = 0; i < parts_.size(); ++i) {
        try {
            launchers[i]->mark_host_calls();
        } catch (...) {
            parts_[i].communicator->fail(current_error(), "to queue a call");
            throw parts_[i].communicator->engine().failure();
        }
        launch.add(launchers[i]->record(calls_of(parts_[i])), calls_of(parts_[i]));
    }
    launch.enqueue();
}

void Batch::run_now(Request& request) const {
    const bool waits = !on_stream_ || needs_host_;
    if (waits) CallbackQueue::check_may_wait();
    const WaitHook hook = parts_.empty() ? WaitHook{} : parts_.back().communicator->engine().wait_hook();
    submit(request, forever, !waits);
    if (waits) hook.wait(request);
}

// Tasks go to their engines first: CUDA may block behind a kernel that is queued, which must not be waiting for us.
// A failure breaks the communicators, which fails the tasks.
std::optional<Error> Batch::submit_on_streams(std::span<Task* const> tasks, bool reports) const noexcept {
    const auto for_each_part = [this](auto action) {
        for (const Part& part : parts_) {
            if (part.on_stream) action(*part.communicator, part);
        }
    };
    auto submit_once = [&, submitted = false]() mutable {
        if (std::exchange(submitted, true)) return;
        for_each_part([&](Communicator& on, const Part& part) { on.engine().submit_launched(part.among(tasks)); });
    };
    gpu::GroupLaunch launch;
    try {
        std::vector<gpu::Launcher*> launchers;
        for_each_part([&](Communicator& on, const Part&) { launchers.push_back(&on.stream_queue()->launcher()); });
        launch.lock(std::move(launchers));
        for_each_part([&](Communicator& on, const Part& part) {
            launch.add(on.stream_queue()->launcher().prepare(part.among(tasks)), calls_of(part));
        });
        submit_once();
        launch.enqueue();
    } catch (...) {
        const Error error = current_error();
        for_each_part([&](Communicator& on, const Part&) { on.fail(error, "to queue a call"); });
        submit_once();
    }
    std::optional<Error> failure;
    for_each_part([&](Communicator& on, const Part&) {
        if (reports && !failure && on.control().broken()) failure = on.engine().failure();
    });
    return failure;
}

}  // namespace comm
