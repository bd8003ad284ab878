#include "lib/gpu/launcher.hpp"

#include <algorithm>

namespace comm::gpu {
namespace {

// A model has a few hundred lengths of buckets and layers.
constexpr size_t most_plans = 512;

bool is_on_stream(const Task* task) { return task->call.on_stream; }

}  // namespace

std::optional<uint32_t> receive_counter_of(const Call& call, const Places& places) {
    if (call.signature.kind != CallKind::recv) return std::nullopt;
    return call.signature.root == COMM_ANY_SOURCE ? kernel::most_places : places.of(call.signature.root);
}

void Launcher::place(Call& call) {
    const bool message = is_message(call.signature.kind);
    const auto examine = [&](Bytes buffer, const char* name) {
        return buffer.empty() ? std::nullopt
                              : std::optional(workspace().residence(buffer.data(), message ? "buffer" : name));
    };
    const std::byte* const weight = call.input_copy ? call.input_copy->weight_at : nullptr;
    const std::optional<Residence> input = examine(call.input, "send");
    const bool in_place = input && !call.output.empty() && call.output.data() == call.input.data();
    const std::optional<Residence> output = in_place ? input : examine(call.output, "recv");
    const std::array residences{input, output, examine({weight, weight == nullptr ? 0U : 1U}, "weight")};
    const auto any = [&](Residence residence) { return std::ranges::count(residences, residence) > 0; };

    call.on_stream = call.stream != nullptr || any(Residence::gpu) || any(Residence::pinned);
    if (!call.on_stream) return;
    workspace().check_stream(call.stream);
    call.gpu_reaches_output = output != Residence::pageable;
    // A call without bytes goes with its stream, since the other ranks' are likely to be on their GPUs.
    call.on_gpu = any(Residence::gpu) || (!input && !output);
    if (!call.on_gpu) return;
    if (any(Residence::pageable)) {
        throw Error(COMM_ERR_ARGUMENT,
                    "one of the call's buffers is on the GPU, which cannot reach another: pin that, or move it there");
    }
    call.processor = &proxy_;
    if (!message) plan(call);
}

void Launcher::plan(Call& call) {
    const bool even = call.inputs.empty() && call.outputs.empty() && !has_private_counts(call.signature.kind);
    const PlanKey key{std::bit_cast<std::array<uint64_t, 2>>(call.signature),
                      call.input_copy && !call.input_copy->weighted};
    const std::scoped_lock lock(plans_mutex_);
    if (const auto found = device_plans_.find(key); even && found != device_plans_.end()) {
        call.device_plan = found->second;
    } else {
        call.device_plan = std::make_shared<DevicePlan>(call, std::move(*plans_.plan_apart(call)), places_);
        if (device_plans_.size() == most_plans) device_plans_.clear();
        if (even) device_plans_[key] = call.device_plan;
    }
    call.plan = {call.device_plan, &call.device_plan->whole};
    if (call.device_plan->scratch_bytes > 0) call.scratch = workspace().scratch(call.device_plan->scratch_bytes);
}

Launcher::Prepared Launcher::written(std::span<const Call* const> calls, uint32_t recording) {
    Prepared prepared{std::make_shared<Launch>(), write_program(calls, unsent_, places_, recording), nullptr};
    unsent_ = {};
    prepared.launch->workspace = proxy_.workspace();
    prepared.launch->lanes = prepared.program.lanes;
    prepared.launch->needs_proxy = prepared.program.header().attentive;
    prepared.launch->awaits_close = prepared.program.header().awaits_close;
    return prepared;
}

Launcher::Prepared Launcher::enlist(std::span<Task* const> tasks, size_t ungated) {
    std::vector<const Call*> calls(tasks.size());
    std::ranges::transform(tasks, calls.begin(), [](const Task* task) { return &task->call; });
    count_host_receives(tasks);
    Prepared prepared = written(calls, 0);
    prepared.launch->gate = tasks_ + ungated;
    prepared.launch->end = tasks_at_last_launch_ = tasks_ += tasks.size();
    const std::scoped_lock lock(handover_mutex_);
    launches_.push_back(prepared.launch);
    has_launches_ = true;
    return prepared;
}

Launcher::Prepared Launcher::prepare(std::span<Task* const> tasks) {
    const auto first_on_stream = static_cast<size_t>(std::ranges::find_if(tasks, is_on_stream) - tasks.begin());
    return enlist(tasks, has_graphs() ? 0 : first_on_stream);
}

void Launcher::mark_host_calls() {
    if (tasks_ != tasks_at_last_launch_) launch_marker({});
}

Launcher::Prepared Launcher::record(std::span<const std::shared_ptr<const Call>> calls) {
    std::vector<const Call*> plain(calls.size());
    std::ranges::transform(calls, plain.begin(), [](const auto& call) { return call.get(); });
    const uint32_t number = ++recordings_made_ == 0 ? ++recordings_made_ : recordings_made_;
    Prepared prepared = written(plain, number);
    prepared.launch->calls.assign(calls.begin(), calls.end());
    // A thread of CUDA's drops it, once the graph's last replay has ended.
    prepared.recording = {prepared.launch.get(),
                          [launch = prepared.launch, destroyed = graph_destroyed_](Launch*) mutable {
                              launch.reset();
                              *destroyed = true;
                          }};
    const std::scoped_lock lock(handover_mutex_);
    recordings_[number] = {prepared.launch, prepared.recording};
    ++graphs_;
    graphs_with_proxy_ += prepared.launch->needs_proxy ? 1 : 0;
    return prepared;
}

void Launcher::note(std::span<Task* const> tasks) {
    if (has_graphs()) return launch_marker(tasks);
    count_host_receives(tasks);
    for (const Task* const task : tasks) add_to(unsent_, task->call, places_);
    tasks_ += tasks.size();
}

void Launcher::mark_replays() {
    if (has_graphs()) launch_marker({});
}

// It needs nothing of the host, so it may be queued before the engine has its tasks.
void Launcher::launch_marker(std::span<Task* const> tasks) {
    const Prepared marker = enlist(tasks, 0);
    enqueue_kernel(std::array{marker.row()}, std::array{workspace().own_stream()});
}

// The kernel must know of them before it could start. Those on a stream end with their launch.
void Launcher::count_host_receives(std::span<Task* const> tasks) const {
    for (const Task* const task : tasks) {
        const std::optional<uint32_t> counter = receive_counter_of(task->call, places_);
        if (counter && !task->call.on_stream) ++std::atomic_ref(workspace().pinned().host_receives[*counter]);
    }
}

void Launcher::take_launches(std::deque<std::shared_ptr<Launch>>& launches) {
    if (!has_launches_) return;
    const std::scoped_lock lock(handover_mutex_);
    launches.insert(launches.end(), launches_.begin(), launches_.end());
    launches_.clear();
    has_launches_ = false;
}

std::shared_ptr<Launch> Launcher::recorded(uint32_t recording) {
    const std::scoped_lock lock(handover_mutex_);
    return recordings_.at(recording).launch;
}

void Launcher::forget_destroyed_graphs(const std::function<bool()>& idle) {
    if (!graph_destroyed_->exchange(false)) return;
    const std::scoped_lock lock(handover_mutex_);
    std::erase_if(recordings_, [&](const auto& entry) {
        const Recording& recording = entry.second;
        if (!recording.graph.expired()) return false;
        if (!idle()) {
            *graph_destroyed_ = true;
            return false;
        }
        --graphs_;
        graphs_with_proxy_ -= recording.launch->needs_proxy ? 1 : 0;
        return true;
    });
}

}  // namespace comm::gpu
