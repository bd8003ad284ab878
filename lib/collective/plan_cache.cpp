#include "lib/collective/plan_cache.hpp"

namespace comm {
namespace {

Topology topology_of(const CommInfo& info, std::span<const Place> places, Gpus gpus = Gpus::none) {
    std::map<uint64_t, int> numbers;
    std::vector<int> hosts;
    hosts.reserve(info.members.size());
    for (int rank = 0; rank < info.size(); ++rank) {
        hosts.push_back(
            numbers.try_emplace(info.process_of(rank).host, static_cast<int>(numbers.size())).first->second);
    }
    const PeerTable& peer_table = info.job->peer_table();
    if (gpus == Gpus::sharing) return {std::move(hosts), between_gpus, worse(peer_table.far, through_gpus_host), 1};
    if (gpus == Gpus::staging) {
        return {std::move(hosts), worse(peer_table.near, through_gpus_host), worse(peer_table.far, through_gpus_host),
                peer_table.crowding};
    }
    return {std::move(hosts), peer_table.near, peer_table.far, peer_table.crowding, places};
}

Shape shape_of(const Call& call) {
    const Signature& signature = call.signature;
    return {.collective = signature.kind == CallKind::init ? CallKind::barrier
                          : sets_up(signature.kind)        ? CallKind::allgather
                                                           : signature.kind,
            .bytes = call.inputs.empty() && call.outputs.empty() ? signature.count * size_of(call.dtype()) : 0,
            .element = call.element(),
            .root = signature.root,
            .narrow = reduces(signature.kind) && is_narrow(call.dtype()),
            .inputs = call.inputs,
            .outputs = call.outputs,
            .ordered = call.custom.combine != nullptr && call.custom.commutative == 0};
}

}  // namespace

PlanCache::PlanCache(const CommInfo& info, const Settings& settings)
    : rank_(info.rank), topology_(topology_of(info, {})), policy_{settings.reproducible, settings.algorithm} {}

void PlanCache::use_segment(const CommInfo& info, std::span<const Place> places) {
    topology_ = topology_of(info, places);
    for (Entry& entry : entries_) entry.signature.reset();
}

void PlanCache::use_gpus(const CommInfo& info, Gpus gpus) {
    if (gpus == Gpus::none) return;
    topology_ = topology_of(info, {}, gpus);
    policy_.gpus = gpus;
    for (Entry& entry : entries_) entry.signature.reset();
}

void PlanCache::write(const Call& call, ExecutionPlan& into) const {
    into.schedule.reset(rank_, topology_.size());
    Policy policy = policy_;
    policy.fewest_links = !is_numbered(call.signature.kind);
    into.prepare(plan(shape_of(call), topology_, policy, into.schedule));
}

ExecutionPlan& PlanCache::plan_anew(const Call& call) {
    Entry& entry = entries_[plans_made_++ % entries_.size()];
    entry.signature.reset();
    write(call, entry.plan);
    if (call.inputs.empty() && call.outputs.empty() && call.detail == 0) entry.signature = call.signature;
    return entry.plan;
}

std::shared_ptr<ExecutionPlan> PlanCache::plan_apart(const Call& call) const {
    auto plan = std::make_shared<ExecutionPlan>();
    write(call, *plan);
    return plan;
}

}  // namespace comm
