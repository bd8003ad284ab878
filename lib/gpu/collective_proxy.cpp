#include "lib/gpu/collective_proxy.hpp"

#include "lib/collective/input_copy.hpp"

namespace comm::gpu {

CollectiveProxy::CollectiveProxy(Control& control, Proxy& proxy, const Places& places, ArenaCounters& counters)
    : control_(control), proxy_(proxy), places_(places), counters_(counters), executor_([this](int peer) -> Link* {
          Link* const link = control_.link(Lane::collectives, peer);
          return link == nullptr ? nullptr : &call_->processor->adapt(*link, Lane::collectives, peer);
      }) {
    executor_.attach(std::make_unique<LanePasses>(*this));
}

// Every earlier kernel has sent its hellos by now, so a peer that has none for this call knows that none will come.
void CollectiveProxy::enter(const Call& call) {
    ++collectives_;
    if (call.device_plan && call.device_plan->has_lanes()) return;
    proxy_.workspace()->status_page->own().staged[kernel::collective_sequence].store(collectives_,
                                                                                     std::memory_order_release);
}

void CollectiveProxy::start(const Call& call, ExecutionPlan& plan, uint64_t digest) {
    call_ = &call;
    device_plan_ = call.device_plan.get();
    plan_ = &plan;
    digest_ = digest;
    by_lanes_ = device_plan_ != nullptr && device_plan_->has_lanes();
    stage_ = Stage::undecided;
    if (!by_lanes_) execute(plan, Stage::staged);
}

bool CollectiveProxy::advance() {
    const Monitor& monitor = proxy_.monitor();
    bool moved = std::exchange(moves_, monitor.moves()) != moves_;
    if (by_lanes_) check_lanes();
    if (stage_ == Stage::undecided) moved |= decide();
    if (is_needed()) moved |= advance_executor();
    if (stage_ != Stage::ending || monitor.ticks() < end_tick()) return moved;
    if (by_lanes_) count_traffic();
    first_tick_ = end_tick();
    stage_ = Stage::done;
    return true;
}

// Says whether lane 0 has given its verdict, and else passes on what it may be waiting to hear.
bool CollectiveProxy::decide() {
    const Monitor& monitor = proxy_.monitor();
    const uint64_t verdict = monitor.verdict(kernel::collective_sequence);
    if (verdict == kernel::Verdict::of(first_tick_ + 1, true)) {
        by_lanes_ = false;
        execute(*plan_, Stage::staged);
    } else if (kernel::Verdict::call(verdict) > first_tick_ || monitor.ticks() >= end_tick()) {
        stage_ = Stage::ending;
        if (device_plan_->network) execute(*device_plan_->network, Stage::network);
    } else {
        announce_staging();
    }
    return stage_ != Stage::undecided;
}

void CollectiveProxy::announce_staging() {
    const StatusPage& status_page = *proxy_.workspace()->status_page;
    for_each_place(places_.shared, [&](uint32_t place) {
        const uint64_t staged =
            status_page.of(place).staged[kernel::collective_sequence].load(std::memory_order_acquire);
        if (staged >= collectives_) tell(proxy_.monitor().pinned().staged_collectives[place], collectives_);
    });
}

void CollectiveProxy::check_lanes() const {
    const std::optional<kernel::Mismatch> found = proxy_.monitor().mismatch(first_tick_);
    if (!found) return;
    const int peer = places_.ranks.at(found->place);
    if (found->bytes == kernel::Mismatch::another_call) throw HeaderMismatch{peer, {digest_, 0}, {}};
    const size_t expected =
        call_->outputs.empty() ? call_->output.size() : call_->outputs[static_cast<size_t>(peer)].bytes;
    throw HeaderMismatch{peer, {digest_, expected}, {digest_, found->bytes}};
}

void CollectiveProxy::execute(ExecutionPlan& plan, Stage stage) {
    const Call& call = *call_;
    stage_ = stage;
    weight_ = call.on_gpu ? Weight::of(call) : std::nullopt;
    Binding binding = binding_of(call, digest_);
    if (!call.on_gpu && call.input_copy) binding.input = copy_input(call, input_copy_room_);
    if (weight_ && call.input.data() == call.output.data() && call.input.size() == call.output.size())
        multiply_in_place();
    executor_.start(plan, binding);
}

// An address there may hold an input or a partial sum, so the weight cannot wait until it is read. Between hosts only
// the lanes read the input, and they tell the two apart.
void CollectiveProxy::multiply_in_place() {
    WorkQueue& work_queue = proxy_.work_queue();
    work_queue.weigh(std::exchange(weight_, std::nullopt));
    const OnExit unweigh([&] { work_queue.weigh(std::nullopt); });
    for (MutableBytes rest = call_->output; stage_ == Stage::staged && !rest.empty();) {
        const MutableBytes part = rest.first(std::min(rest.size(), proxy_.longest_turn()));
        work_queue.copy(part.data(), part);
        rest = rest.subspan(part.size());
    }
}

bool CollectiveProxy::advance_executor() {
    WorkQueue& work_queue = proxy_.work_queue();
    work_queue.weigh(weight_);
    const OnExit unweigh([&] { work_queue.weigh(std::nullopt); });
    const bool moved = executor_.advance();
    if (!executor_.done()) return moved;
    stage_ == Stage::staged ? work_queue.skip() : work_queue.open(end_tick());
    stage_ = Stage::ending;
    return true;
}

void CollectiveProxy::count_traffic() const {
    for (const DevicePlan::Traffic& traffic : device_plan_->traffic) {
        Counters& counters = counters_[traffic.place];
        counters.sent.add(traffic.sent);
        counters.received.add(traffic.received);
        counters.copied.add(traffic.sent);
        counters.messages.add(traffic.steps);
    }
}

void CollectiveProxy::blockers(std::vector<Blocker>& blockers) const {
    if (is_needed()) executor_.blockers(blockers);
    if (!by_lanes_) return;
    for_each_place(proxy_.monitor().awaited(kernel::for_collective),
                   [&](uint32_t place) { blockers.push_back({places_.ranks.at(place), nullptr, {.arrival = true}}); });
}

void CollectiveProxy::abandon() noexcept {
    executor_.abandon();
    stage_ = Stage::done;
}

size_t CollectiveProxy::LanePasses::add(const SegmentStep& /*step*/, size_t /*slice*/, size_t tick,
                                        size_t /*written*/) {
    added = true;
    if (tick >= std::max(opened, owner.plan_->slicing().lag()))
        owner.proxy_.work_queue().open(owner.first_tick_ + tick + 1);
    opened = std::max(opened, tick + 1);
    return tick;
}

bool CollectiveProxy::LanePasses::advance() {
    if (owner.stage_ != Stage::network) return false;
    const uint64_t ticks = std::max(owner.proxy_.monitor().ticks(), owner.first_tick_) - owner.first_tick_;
    return (std::exchange(finished_ticks, ticks) != ticks) | std::exchange(added, false);
}

// Only a later step of the host's has to wait for the lanes.
bool CollectiveProxy::LanePasses::finished(size_t pass) const {
    return pass < finished_ticks || pass >= owner.device_plan_->last_network_tick;
}

}  // namespace comm::gpu
