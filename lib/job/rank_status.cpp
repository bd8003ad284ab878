#include "lib/job/rank_status.hpp"

#include <internal/status_endpoint.hpp>
#include <tuple>

#include "lib/base/hash.hpp"
#include "lib/trace/trace_file.hpp"

namespace comm {
namespace {

// Of a list that could grow with the job, so that a survey's size does not grow with its square.
constexpr size_t most_listed = 256;

// Leaves out the items for which `write` gives nothing.
template <class Range, class Write>
std::string json_array(const Range& items, Write write, size_t most = most_listed) {
    std::string text;
    for (const auto& item : items) {
        const std::string json = write(item);
        if (json.empty()) continue;
        text += text.empty() ? json : ',' + json;
        if (--most == 0) break;
    }
    return '[' + text + ']';
}

std::string json_seconds(Duration duration) { return fmt::format("{:.6f}", to_seconds(duration)); }

std::string json_ranks(std::span<const int> members) {
    return json_array(members, [](int member) { return std::to_string(member); });
}

std::string json_waits(std::span<const WaitLedger::Waited> waits) {
    return json_array(waits, [](const WaitLedger::Waited& one) {
        return one.member < 0 ? "" : fmt::format("[{},{}]", one.member, json_seconds(one.time));
    });
}

std::string json_period(const WaitLedger::Period& period) {
    return fmt::format(R"({{"in_calls":{},"core_wait":{},"waits":{}}})", json_seconds(period.in_calls),
                       json_seconds(period.core_wait), json_waits(period.longest));
}

std::string json_traffic(const TrafficTotals::Total& total) {
    if (total.transport.empty()) return {};
    return fmt::format(R"({{"transport":{},"sent":{},"received":{}}})", json_string(total.transport),
                       total.traffic.sent, total.traffic.received);
}

std::string json_link(const RankStatus::DegradedLink& link) {
    return fmt::format(R"({{"peer":{},"transport":{},"preferred":{},"rails":{},"expected_rails":{}}})", link.member,
                       json_string(link.transport != nullptr ? link.transport : ""), json_string(link.preferred),
                       link.rails.working, link.rails.expected);
}

// Each communicator has two links to a peer. The worst of them all stands for the rest.
std::string json_links(std::vector<RankStatus::DegradedLink> links) {
    std::ranges::sort(links, {}, [](const RankStatus::DegradedLink& link) {
        return std::tuple(link.member, link.transport != nullptr, link.rails.expected);
    });
    std::vector<RankStatus::DegradedLink> worst;
    std::ranges::unique_copy(links, std::back_inserter(worst), {}, &RankStatus::DegradedLink::member);
    return json_array(worst, json_link);
}

}  // namespace

std::string public_id(const PeerTable& job) {
    uint64_t id = 0;
    for (const ProcessInfo& member : job.members) id = mix(mix(id, member.network), mix(member.pid, member.port));
    return fmt::format("{:012x}", id >> 16);
}

std::string json_of(const PeerTable& job) {
    const auto process = [](const ProcessInfo& member) {
        return fmt::format(R"({{"host":{},"pid":{}}})", json_string(member.host_name.data()), member.pid);
    };
    return fmt::format(R"({{"version":{},"ranks":{}}})", status_endpoint::version,
                       json_array(job.members, process, SIZE_MAX));
}

std::string json_of(int member, const RankStatus& status) {
    const RankStatus::Call call = status.call.value_or(RankStatus::Call{});
    const WaitLedger::Summary& ledger = status.ledger;
    return fmt::format(R"({{"rank":{},"call":{},"communicator":{},"call_age":{},"last_call":{},"failure":{},)", member,
                       json_string(call.text), json_string(call.communicator), json_seconds(call.age),
                       json_string(status.last_call), json_string(status.usable ? "" : status.failure)) +
           fmt::format(R"("age":{},"in_calls":{},"core_wait":{},"waiting_for":{},"waits":{},"period":{},"periods":{},)",
                       json_seconds(ledger.age), json_seconds(ledger.in_calls), json_seconds(status.core_wait),
                       json_waits(status.waiting_for), json_waits(ledger.waits), json_seconds(ledger.period),
                       json_array(ledger.periods, json_period)) +
           fmt::format(R"("busiest":"{:x}","traffic":{},"degraded":{},"neighbours":{},"lost":{}}})", status.busiest,
                       json_array(status.traffic.totals(), json_traffic), json_links(status.degraded),
                       json_ranks(status.neighbours), json_ranks(status.lost));
}

}  // namespace comm
