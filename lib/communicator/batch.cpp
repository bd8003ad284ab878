#include "lib/communicator/batch.hpp"

#include "lib/gpu/group_launch.hpp"

namespace comm {

void Batch::add(Communicator& communicator, Call call) {
    auto part = std::ranges::find(parts_, &communicator, &Part::communicator);
    if (part == parts_.end()) part = parts_.insert(part, {&communicator, {}});
    part->tasks.reserve(std::bit_ceil(part->tasks.size() + 1));  // so that the request never has a stray task
    const Call& added = part->tasks.emplace_back(&request_->add(std::move(call)))->call;
    part->on_stream |= added.on_stream;
    on_stream_ |= added.on_stream;
    // Beside calls on streams, one that moves no bytes is no reason to block, unless waiting is its whole purpose.
    needs_host_ |= !added.on_stream &&
                   (added.signature.kind == CallKind::barrier || !added.input.empty() || !added.output.empty());
}

std::shared_ptr<Request> Batch::begin(std::optional<Duration> patience) && {
    request_->arm();
    // Parts without streams go first, since queueing a kernel may block.
    for (const Part& part : parts_) {
        const bool drives = !on_stream_ && &part == &parts_.back();
        if (!part.on_stream) part.communicator->engine().submit(part.tasks, drives ? patience : std::nullopt);
    }
    if (on_stream_) begin_on_streams();
    return std::move(request_);
}

void Batch::run() && {
    const std::shared_ptr<Request> begun = std::move(*this).begin(forever);
    if (!on_stream_ || needs_host_) return begun->wait();
    if (failure_) throw Error(*failure_);
}

// Tasks go to their engines first: CUDA may block behind a kernel that is queued, which must not be waiting for us.
// A failure breaks the communicators, which fails the tasks.
void Batch::begin_on_streams() noexcept {
    std::erase_if(parts_, [](const Part& part) { return !part.on_stream; });
    auto submit_once = [this, submitted = false]() mutable {
        if (std::exchange(submitted, true)) return;
        for (const Part& part : parts_) part.communicator->engine().submit(part.tasks, std::nullopt);
    };
    gpu::GroupLaunch launch;
    try {
        std::vector<gpu::StreamQueue*> queues(parts_.size());
        std::ranges::transform(parts_, queues.begin(), &Communicator::stream_queue, &Part::communicator);
        launch.lock(std::move(queues));
        for (const Part& part : parts_) launch.add(*part.communicator->stream_queue(), part.tasks);
        submit_once();
        launch.enqueue();
    } catch (...) {
        const Error error = current_error();
        for (const Part& part : parts_) part.communicator->fail(error, "to queue a call");
        submit_once();
    }
    for (const Part& part : parts_) {
        if (!failure_ && part.communicator->control().broken()) failure_ = part.communicator->engine().failure();
    }
}

}  // namespace comm
