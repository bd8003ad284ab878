#include "lib/core/sequencer.hpp"

#include "lib/reduce/types.hpp"

namespace comm {
namespace {

Topology topology_of(const Team& team) {
    std::map<uint64_t, int> numbers;
    std::vector<int> hosts;
    hosts.reserve(team.members.size());
    for (int rank = 0; rank < team.size(); ++rank) {
        hosts.push_back(numbers.try_emplace(team.card_of(rank).host, static_cast<int>(numbers.size())).first->second);
    }
    const Roster& roster = team.job->roster();
    return {std::move(hosts), roster.near, roster.far, roster.crowding};
}

}  // namespace

Sequencer::Sequencer(Control& control, Recorder& recorder, const Settings& settings)
    : control_(control),
      recorder_(recorder),
      topology_(topology_of(control.team())),
      policy_{settings.reproducible, settings.algorithm} {}

void Sequencer::begin(Call& call) {
    running_ = &call;
    const Verb verb = call.signature.verb;
    const uint64_t number = verb == Verb::init ? recorder_.entered() : recorder_.enter(call.signature, call.detail);
    if (verb == Verb::refused) return;
    control_.check_attendance(number);

    const Planned& planned = plan_for(call);
    algorithm_.store(planned.plan.algorithm, std::memory_order_relaxed);
    if (control_.team().log.shows(LogLevel::trace)) {
        control_.team().log(LogLevel::trace, "#{} {} by {}", number, describe(call.signature), planned.plan.algorithm);
    }
    executor_.start(planned.schedule, planned.plan.slice,
                    {call.input.data(), call.output.data(), call.input_hold.get(), call.output_hold.get(), call.kernel,
                     size_of(static_cast<comm_dtype_t>(call.signature.dtype)), recorder_.digest()});
}

const Sequencer::Planned& Sequencer::plan_for(const Call& call) {
    const Signature& signature = call.signature;
    for (const Planned& planned : planned_) {
        if (planned.signature == signature) return planned;
    }
    const bool even = call.inputs.empty() && call.outputs.empty();
    const auto dtype = static_cast<comm_dtype_t>(signature.dtype);
    const Shape shape{.collective = collective_of(signature.verb),
                      .bytes = even ? signature.count * size_of(dtype) : 0,
                      .element = size_of(dtype),
                      .root = signature.root,
                      .narrow = reduces(signature.verb) && is_narrow(dtype),
                      .inputs = call.inputs,
                      .outputs = call.outputs};
    Planned& planned = planned_[plans_made_++ % planned_.size()];
    planned.signature.reset();
    planned.schedule.reset(control_.team().rank, control_.team().size());
    planned.plan = plan(shape, topology_, policy_, planned.schedule);
    if (even) planned.signature = signature;
    return planned;
}

bool Sequencer::advance(std::vector<Call*>& completed) {
    const Signature& signature = running_->signature;
    if (signature.verb != Verb::refused) {
        const bool moved = executor_.advance();
        if (!executor_.done()) return moved;
        const Unheard by_this_call = signature.root == control_.team().rank ? Unheard::all : Unheard::linked;
        unheard_ = has_root(signature.verb) ? std::max(unheard_, by_this_call) : Unheard::none;
    }
    recorder_.complete();
    completed.push_back(std::exchange(running_, nullptr));
    if (!waiting_.empty()) {
        Call& next = *waiting_.front();
        waiting_.pop_front();
        begin(next);
    }
    return true;
}

void Sequencer::abandon(std::vector<Call*>& calls) {
    if (running_ != nullptr) calls.push_back(std::exchange(running_, nullptr));
    calls.insert(calls.end(), waiting_.begin(), waiting_.end());
    waiting_.clear();
}

std::vector<int> Sequencer::unheard() const {
    std::vector<int> ranks;
    for (int rank = 0; unheard_ != Unheard::none && rank < control_.team().size(); ++rank) {
        const bool linked = control_.existing_link(Lane::collectives, rank) != nullptr;
        if (rank != control_.team().rank && (linked || unheard_ == Unheard::all)) ranks.push_back(rank);
    }
    return ranks;
}

}  // namespace comm
