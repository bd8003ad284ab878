#include "lib/collective/collective_queue.hpp"

#include "lib/collective/segment_executor.hpp"
#include "lib/collective/short_path.hpp"

namespace comm {

CollectiveQueue::CollectiveQueue(Control& control, FlightRecorder& recorder, const Settings& settings,
                                 const Processor& host, Timeline* timeline)
    : control_(control),
      recorder_(recorder),
      host_(host),
      timeline_(timeline),
      traced_(timeline != nullptr || control.info().log.shows(LogLevel::trace)),
      crowded_(control.info().job->peer_table().crowded_here),
      single_copy_(settings.shm_single_copy),
      operands_(static_cast<size_t>(control.info().size())),
      plans_(control.info(), settings) {}

void CollectiveQueue::attach(segment::Ring& ring, std::span<const Place> places) {
    executor_.attach(std::make_unique<SegmentExecutor>(ring, single_copy_));
    plans_.use_segment(control_.info(), places);
    ring_ = &ring;
}

// Says whether the task is complete already.
bool CollectiveQueue::begin(Task& task) {
    running_ = &task;
    const Call& call = task.call;
    if (control_.broken() && !call.on_stream) throw control_.cause();  // a kernel may have finished it long ago
    if (offload_ != nullptr) [[unlikely]]
        offload_->enter(call);
    const CallKind kind = call.signature.kind;
    const uint64_t number = is_numbered(kind) ? recorder_.enter(call.signature, call.detail) : recorder_.entered();
    if (kind == CallKind::refused) {
        trace(call, number, "none");
    } else {
        ExecutionPlan& plan = plans_.plan_for(call);
        algorithm_.store(plan.algorithm(), std::memory_order_relaxed);
        if (traced_) [[unlikely]]
            trace(call, number, plan.algorithm());
        control_.check_departures(number);
        if (call.on_stream) [[unlikely]] {
            offload_->start(call, plan, recorder_.digest());
            return false;
        }

        const auto find_link = [this](int peer) { return control_.existing_link(Lane::collectives, peer); };
        // Only a caller that is blocked anyway may give up its core here.
        const bool blocked = !task.request;
        const Patience patience = !crowded_ ? Patience::spinning(blocked) : Patience::yielding(ring_ && blocked);
        const Progress progress =
            plan.is_short() && call.processor == &host_ && !call.input_copy
                ? ShortPath(plan.schedule, call, recorder_.digest(), find_link, ring_, operands_, patience).run()
                : Progress{};
        if (progress.steps < plan.schedule.steps().size()) {
            execute(call, plan, progress);
            return false;
        }
    }
    complete();
    return true;
}

void CollectiveQueue::trace(const Call& call, uint64_t number, const char* algorithm) {
    if (const Log& log = control_.info().log; log.shows(LogLevel::trace) && call.signature.kind != CallKind::refused) {
        log(LogLevel::trace, "call #{} is {}, by {}", number, describe(call.signature), algorithm);
    }
    if (timeline_ != nullptr && call.signature.kind != CallKind::probe) {
        timeline_->begin_collective(number, call.signature, algorithm);
    }
}

void CollectiveQueue::execute(const Call& call, ExecutionPlan& plan, Progress progress) {
    Binding binding = binding_of(call, recorder_.digest());
    if (call.input_copy) binding.input = copy_input(call, input_copy_room_);
    executor_.start(plan, binding, progress);
}

void CollectiveQueue::complete() {
    const CallKind kind = std::exchange(running_, nullptr)->call.signature.kind;
    if (kind != CallKind::refused) unconfirmed_ = !hears_from_all(kind) || has_private_counts(kind);
    if (ring_ != nullptr) ring_->end_call(hears_from_all(kind));
    recorder_.complete();
    if (timeline_ != nullptr) [[unlikely]]
        timeline_->end_collective();
}

bool CollectiveQueue::advance(std::vector<Task*>& completed) {
    const bool moved = is_offloaded() ? offload_->advance() : executor_.advance();
    if (!(is_offloaded() ? offload_->done() : executor_.done())) return moved;
    completed.push_back(running_);
    complete();
    while (running_ == nullptr && !waiting_.empty()) {
        Task* const next = waiting_.front();
        waiting_.pop_front();
        if (begin(*next)) completed.push_back(next);
    }
    return true;
}

void CollectiveQueue::abandon(std::vector<Task*>& tasks) {
    pending(tasks);
    running_ = nullptr;
    waiting_.clear();
    executor_.abandon();
    if (offload_ != nullptr) offload_->abandon();
}

}  // namespace comm
