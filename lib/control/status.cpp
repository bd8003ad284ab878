// A communicator's part in what its process tells comm-top.
#include "lib/control/control.hpp"

namespace comm {
namespace {

void add_lost_rails(Job& job, int member, std::vector<RankStatus::DegradedLink>& links) {
    for (const std::unique_ptr<Transport>& transport : job.transports()) {
        if (const Transport::Rails rails = transport->rails_to(member); rails.working < rails.expected)
            links.push_back({member, transport->name(), transport->name(), rails});
    }
}

}  // namespace

void Control::count_traffic(const char* transport, std::function<ByteCounts()> read) {
    const Job::Lock lock = info_.job->lock();
    traffic_sources_.push_back({transport, std::move(read)});
}

void Control::draw_traffic() noexcept {
    connections_.draw_traffic();
    for (TrafficSource& source : traffic_sources_)
        info_.job->traffic().draw(source.transport, source.read(), source.drawn);
}

void Control::add_to(RankStatus& status) {
    draw_traffic();
    if (broken()) {
        status.failure = error_->what();
        return;
    }
    status.usable = true;
    connections_.add_degraded(status.degraded);
    for (const int peer : watched_) {
        if (connections_.has_link(peer)) add_lost_rails(*info_.job, info_.member_of(peer), status.degraded);
    }

    const Record latest = recorder_.latest();
    if (latest.number >= status.most_calls) {
        status.most_calls = latest.number;
        status.busiest = info_.id;
        status.last_call = describe(latest);
    }
    std::optional<WaitMeter::Activity> activity = meter_.activity();
    if (!activity && recorder_.completed() < latest.number) activity = {latest, {}, {}};
    if (!activity) return;
    status.waiting_for.insert(status.waiting_for.end(), activity->waits.begin(), activity->waits.end());
    if (status.call && status.call->age >= activity->age) return;

    const std::optional<Record>& call = activity->call;
    std::string text = call ? describe(call->signature) : "a call on the GPU";
    if (call && !is_message(call->signature.kind)) text += fmt::format(" #{}", call->number);
    status.call = {std::move(text), info_.name, activity->age};
}

}  // namespace comm
