#include "lib/gpu/stream_queue.hpp"

namespace comm::gpu {

StreamQueue::StreamQueue(Control& control, const Settings& settings, P2pEngine& p2p, const PlanCache& plans,
                         std::unique_ptr<Proxy> proxy, Tiers tiers)
    : control_(control),
      proxy_(std::move(proxy)),
      tiers_(std::move(tiers)),
      launcher_(*proxy_, tiers_.places(), plans),
      collectives_(control, *proxy_, tiers_.places(), counters_),
      messages_(p2p, *proxy_, tiers_.places(), counters_),
      stopper_(std::make_shared<KernelStopper>(proxy_->workspace(), settings.hold_streams)) {
    log_tiers();
}

// A graph may still be replayed, and must then neither wait nor leave its outputs as they were.
StreamQueue::~StreamQueue() {
    workspace().drained = !abandoned_ && !holds_streams();
    stopper_->on_links_halted();
    stopper_->release();
}

// One line for each run of ranks with the same tier.
void StreamQueue::log_tiers() const {
    const CommInfo& info = control_.info();
    for (int first = 0, end = 0; info.log.shows(LogLevel::info) && first < info.size(); first = end) {
        const auto [name, reason] = tiers_.to(first);
        for (end = first + 1; end < info.size() && std::string_view(tiers_.to(end).name) == name;) ++end;
        if (first == info.rank) continue;
        info.log(LogLevel::info, "GPU buffers take the {} tier to {}{}{}{}", name, info.describe(first),
                 end - first > 1 ? fmt::format(" and the next {}", end - first - 1) : "", reason.empty() ? "" : "; ",
                 reason);
    }
}

const Counters* StreamQueue::counters_of(int peer) const {
    const std::optional<uint32_t> place = tiers_.places().of(peer);
    return place ? &counters_[*place] : nullptr;
}

bool StreamQueue::begin_launch(const std::function<void(size_t tasks)>& make_room) {
    const auto next = [this] { return monitor().recording_of(monitor().retired_launches() + 1); };
    const std::optional<uint32_t> recording = next();
    // After the log, which a launch enters later than this list.
    const size_t known = launches_.size();
    launcher_.take_launches(launches_);
    for (size_t i = known; i < launches_.size(); ++i) launches_with_proxy_ += launches_[i]->needs_proxy ? 1 : 0;
    if (!launch_) launcher_.forget_destroyed_graphs([&] { return !next(); });
    if (launch_ || abandoned_ || !recording) return !launch_ && known == 0 && !launches_.empty();  // its wait begins

    if (*recording == 0) {
        launch_ = std::move(launches_.front());
        launches_.pop_front();
        launches_with_proxy_ -= launch_->needs_proxy ? 1 : 0;
    } else {
        std::shared_ptr<Launch> replay = launcher_.recorded(*recording);
        const auto request = std::make_shared<Request>();
        make_room(replay->calls.size());
        replayed_ = request->arm(replay->calls);
        launch_ = std::move(replay);
    }
    proxy_->monitor().begin(launch_->lanes);
    messages_.begin_launch();
    closed_ = false;
    return true;
}

Task* StreamQueue::admit() {
    const bool is_gated = !launches_.empty() && admitted_ >= launches_.front()->gate;
    if (replayed_.empty() && (queued_.empty() || is_gated)) return nullptr;
    finished_.reserve(std::bit_ceil(on_stream_ + 1));  // a failure must find room
    Task* const task = replayed_.empty() ? queued_.front() : replayed_.front();
    if (replayed_.empty()) {
        queued_.pop_front();
        ++admitted_;
    } else {
        replayed_ = replayed_.subspan(1);
    }
    on_stream_ += task->call.on_stream ? 1 : 0;
    open_messages_ += task->call.on_stream && is_message(task->call.signature.kind) ? 1 : 0;
    return task;
}

void StreamQueue::keep(std::vector<Task*>& completed) {
    std::erase_if(completed, [this](Task* task) {
        const bool message = is_message(task->call.signature.kind);
        if (message) messages_.finish(*task);
        if (!task->call.on_stream) return false;
        open_messages_ -= message ? 1 : 0;
        finished_.push_back(task);
        return true;
    });
}

bool StreamQueue::advance(std::vector<Task*>& completed) {
    bool moved = messages_.busy() && messages_.advance(completed);
    keep(completed);
    if (!launch_) return moved;
    moved |= work_queue().advance();
    moved |= std::exchange(moves_, monitor().moves()) != moves_;
    for (const Proxy::Used& used : proxy_->used()) blaming(used.peer, [&] { used.link->reclaim(); });
    moved |= close_messages();
    if (!has_admitted_all() || finished_.size() < on_stream_ || !monitor().has_succeeded() || !proxy_->rest())
        return proxy_->progressed() || moved;
    completed.insert(completed.end(), finished_.begin(), finished_.end());
    finished_.clear();
    on_stream_ = 0;
    launch_.reset();
    proxy_->monitor().retire();
    return true;
}

// Once the host has issued its last command for them.
bool StreamQueue::close_messages() {
    if (closed_ || !(launch_->awaits_close || messages_.has_staged()) || !has_admitted_all() || open_messages_ > 0 ||
        std::ranges::any_of(proxy_->used(), &ProxyLink::uploading, &Proxy::Used::link))
        return false;
    work_queue().close();
    return closed_ = true;
}

void StreamQueue::abandon(std::vector<Task*>& begun, std::vector<Task*>& unbegun) {
    messages_.abandon(begun);
    for (const Task* const task : begun) {
        const Call& call = task->call;
        if (!call.on_stream || call.gpu_reaches_output) continue;
        for_each_filled(call, [](MutableBytes part) { std::ranges::fill(part, std::byte{0xff}); });
    }
    begun.insert(begun.end(), finished_.begin(), finished_.end());
    workspace().programs().stop_reuse();
    stopper_->on_links_halted();
    abandoned_ = true;

    unbegun.insert(unbegun.end(), queued_.rbegin(), queued_.rend());
    unbegun.insert(unbegun.end(), replayed_.rbegin(), replayed_.rend());
    finished_.clear();
    queued_.clear();
    replayed_ = {};
    on_stream_ = open_messages_ = launches_with_proxy_ = 0;
    if_memory_allows([this] { launcher_.take_launches(launches_); });
    launches_.clear();
    launch_.reset();
}

bool StreamQueue::busy() const {
    if (abandoned_) return !queued_.empty();
    return holds_streams() || !queued_.empty() || messages_.busy() || (launcher_.has_graphs() && ignoring_graphs_ == 0);
}

void StreamQueue::blockers(std::vector<Blocker>& blockers) const {
    for (const auto& [peer, link] : proxy_->used()) {
        if (!link->idle()) blockers.push_back({peer, link, {.departure = true}});
    }
}

void StreamQueue::stalls(Time since, std::vector<Stall>& stalls) const {
    if (launch_) messages_.stalls(since, stalls);
}

void StreamQueue::check_late(Duration timeout, bool waits_for_peers) const {
    if (launch_) waits_for_peers |= (monitor().awaited(kernel::for_send) | monitor().awaited(kernel::for_receive)) != 0;
    if (!work_queue().idle() || (launch_ && !waits_for_peers)) {
        throw Error(COMM_ERR_TIMEOUT, "GPU {} has moved nothing for {:g} s: a kernel may have faulted",
                    workspace().ordinal(), to_seconds(timeout));
    }
    if (!waits_for_peers && !launches_.empty()) {
        throw Error(COMM_ERR_TIMEOUT,
                    "its stream has not reached {} in {:g} s: the work before it is stuck, or a kernel has faulted",
                    queued_.empty() ? "the end of a graph" : describe(queued_.front()->call.signature),
                    to_seconds(timeout));
    }
}

bool StreamQueue::is_needed_soon() const {
    const bool now = launch_ && (launch_->needs_proxy || collectives_.is_needed() || messages_.has_staged());
    return now || launches_with_proxy_ > 0 || launcher_.graphs_need_proxy();
}

// A kernel that needs the proxy may start at the end of any computation, however long, and then its peers wait too.
Duration StreamQueue::longest_sleep(Duration idle) const {
    if (is_needed_soon()) return std::clamp<Duration>(idle / 100'000, 20us, 100us);
    return std::clamp<Duration>(idle / 64, 20us, 1ms);
}

}  // namespace comm::gpu
