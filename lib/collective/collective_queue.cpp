#include "lib/collective/collective_queue.hpp"

#include "lib/collective/short_path.hpp"
#include "lib/gpu/stream_queue.hpp"
#include "lib/reduce/types.hpp"

namespace comm {
namespace {

constexpr unsigned short_path_spins = 256;

Topology topology_of(const CommInfo& info) {
    std::map<uint64_t, int> numbers;
    std::vector<int> hosts;
    hosts.reserve(info.members.size());
    for (int rank = 0; rank < info.size(); ++rank) {
        hosts.push_back(
            numbers.try_emplace(info.process_of(rank).host, static_cast<int>(numbers.size())).first->second);
    }
    const PeerTable& peer_table = info.job->peer_table();
    return {std::move(hosts), peer_table.near, peer_table.far, peer_table.crowding};
}

Shape shape_of(const Call& call) {
    const Signature& signature = call.signature;
    const auto dtype = static_cast<comm_dtype_t>(signature.dtype);
    return {.collective = collective_of(signature.verb),
            .bytes = call.inputs.empty() && call.outputs.empty() ? signature.count * size_of(dtype) : 0,
            .element = size_of(dtype),
            .root = signature.root,
            .narrow = reduces(signature.verb) && is_narrow(dtype),
            .inputs = call.inputs,
            .outputs = call.outputs};
}

OnGpu on_gpu(const Call& call) {
    return {&call.gpu->mover(), call.scratch, static_cast<comm_dtype_t>(call.signature.dtype),
            static_cast<comm_op_t>(call.signature.op)};
}

}  // namespace

CollectiveQueue::CollectiveQueue(Control& control, FlightRecorder& recorder, const Settings& settings)
    : control_(control),
      recorder_(recorder),
      topology_(topology_of(control.info())),
      policy_{settings.reproducible, settings.algorithm},
      spins_(control.info().job->peer_table().crowded_here ? 0 : short_path_spins),
      traced_(!settings.trace.empty()) {}

Link* CollectiveQueue::link(int peer) {
    Link* const link = control_.link(Lane::collectives, peer);
    return running_->gpu == nullptr || link == nullptr ? link : &running_->gpu->over(*link, Lane::collectives, peer);
}

// Says whether the call is complete already.
bool CollectiveQueue::begin(Call& call) {
    running_ = &call;
    if (control_.broken()) throw control_.cause();
    const Verb verb = call.signature.verb;
    const uint64_t number = is_numbered(verb) ? recorder_.enter(call.signature, call.detail) : recorder_.entered();
    if (verb != Verb::refused) {
        control_.check_attendance(number);
        const Planned& planned = plan_for(call);
        algorithm_.store(planned.plan.algorithm, std::memory_order_relaxed);
        if (const Log& log = control_.info().log; log.shows(LogLevel::trace)) [[unlikely]] {
            log(LogLevel::trace, "call #{} is {}, by {}", number, describe(call.signature), planned.plan.algorithm);
        }

        const Binding binding{call.input.data(),     call.output.data(),
                              call.input_hold.get(), call.output_hold.get(),
                              call.kernel,           size_of(static_cast<comm_dtype_t>(call.signature.dtype)),
                              recorder_.digest()};
        const auto find_link = [this](int peer) { return control_.existing_link(Lane::collectives, peer); };
        const Progress progress = planned.is_short && call.gpu == nullptr && !call.staging
                                      ? ShortPath(planned.schedule, binding, find_link, spins_).run()
                                      : Progress{};
        if (progress.steps < planned.schedule.steps().size()) {
            execute(planned, binding, progress);
            return false;
        }
    }
    complete();
    return true;
}

void CollectiveQueue::execute(const Planned& planned, Binding binding, Progress progress) {
    if (running_->gpu != nullptr) {
        on_gpu_ = on_gpu(*running_);
        binding.gpu = &on_gpu_;
    }
    if (running_->staging) {
        binding.input = input_copy_.stage(*running_);
        binding.input_region = nullptr;
    }
    executor_.start(planned.schedule, planned.plan.slice, binding, progress);
}

void CollectiveQueue::complete() {
    const Signature& signature = std::exchange(running_, nullptr)->signature;
    if (has_root(signature.verb)) {
        unheard_ = std::max(unheard_, signature.root == control_.info().rank ? Unheard::all : Unheard::linked);
    } else if (signature.verb != Verb::refused) {
        unheard_ = has_private_counts(signature.verb) ? Unheard::all : Unheard::none;
    }
    recorder_.complete();
}

const CollectiveQueue::Planned& CollectiveQueue::plan_for(const Call& call) {
    for (const Planned& planned : planned_) {
        if (planned.signature == call.signature) return planned;
    }
    return plan_anew(call);
}

const CollectiveQueue::Planned& CollectiveQueue::plan_anew(const Call& call) {
    Planned& planned = planned_[plans_made_++ % planned_.size()];
    planned.signature.reset();
    planned.schedule.reset(control_.info().rank, control_.info().size());
    planned.plan = plan(shape_of(call), topology_, policy_, planned.schedule);
    const bool sliced = planned.plan.slice != 0 && planned.plan.slice < planned.schedule.row();
    planned.is_short = !sliced && !traced_ && is_short(planned.schedule);
    if (call.inputs.empty() && call.outputs.empty()) planned.signature = call.signature;
    return planned;
}

size_t CollectiveQueue::scratch_for(const Call& call) const {
    Schedule schedule;
    schedule.reset(control_.info().rank, control_.info().size());
    const size_t slice = plan(shape_of(call), topology_, policy_, schedule).slice;
    return Slicing().measure(schedule, slice);
}

bool CollectiveQueue::advance(std::vector<Call*>& completed) {
    const bool moved = executor_.advance();
    if (!executor_.done()) return moved;
    completed.push_back(running_);
    complete();
    while (running_ == nullptr && !waiting_.empty()) {
        Call* const next = waiting_.front();
        waiting_.pop_front();
        if (begin(*next)) completed.push_back(next);
    }
    return true;
}

void CollectiveQueue::abandon(std::vector<Call*>& calls) {
    if (running_ != nullptr) calls.push_back(std::exchange(running_, nullptr));
    calls.insert(calls.end(), waiting_.begin(), waiting_.end());
    waiting_.clear();
}

std::vector<int> CollectiveQueue::unheard() const {
    std::vector<int> ranks;
    for (int rank = 0; unheard_ != Unheard::none && rank < control_.info().size(); ++rank) {
        const bool linked = control_.existing_link(Lane::collectives, rank) != nullptr;
        if (rank != control_.info().rank && (linked || unheard_ == Unheard::all)) ranks.push_back(rank);
    }
    return ranks;
}

}  // namespace comm
