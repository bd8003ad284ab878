#include "tools/common/json.hpp"

#include "tools/top/formats.hpp"

namespace comm::top {
namespace {

using tools::Json;

Json json_of_link(const DegradedLink& link) {
    Json json{{"peer", link.peer},
              {"transport", link.transport.empty() ? Json() : Json(link.transport)},
              {"preferred", link.preferred}};
    if (link.expected_rails > 0) json.update({{"rails", link.rails}, {"expected_rails", link.expected_rails}});
    return json;
}

Json json_of_rank(const RankView& rank) {
    const Answer& answer = rank.answer;
    Json json{{"rank", rank.rank},
              {"host", rank.host},
              {"pid", rank.pid},
              {"state", rank.state},
              {"call", answer.call},
              {"call_seconds", answer.call_age},
              {"communicator", answer.communicator},
              {"last_call", answer.last_call},
              {"failure", answer.failure},
              {"waiting_for", Json::array()},
              {"seconds_waited_for", rank.seconds_waited_for},
              {"share_waited_for", rank.share_waited_for},
              {"seconds_in_calls", answer.in_calls},
              {"transports", Json::object()},
              {"degraded_links", Json::array()}};
    for (const auto& [peer, waited] : answer.waiting_for) json["waiting_for"].push_back(peer);
    for (const auto& [transport, rate] : rank.rates) {
        json["transports"][transport] = {{"bytes_sent", answer.traffic.at(transport).sent},
                                         {"bytes_received", answer.traffic.at(transport).received},
                                         {"sent_per_second", rate.sent},
                                         {"received_per_second", rate.received}};
    }
    for (const DegradedLink& link : answer.degraded) json["degraded_links"].push_back(json_of_link(link));
    return json;
}

}  // namespace

std::string json_of(const std::vector<JobView>& jobs) {
    Json all = Json::array();
    for (const JobView& job : jobs) {
        Json& json = all.emplace_back(Json{{"id", job.id},
                                           {"seconds", job.age},
                                           {"straggler", job.straggler ? Json(*job.straggler) : Json()},
                                           {"verdict", job.verdict}});
        for (const RankView& rank : job.ranks) json["ranks"].push_back(json_of_rank(rank));
    }
    return R"({"jobs": )" + tools::text_of(all) + "}\n";
}

}  // namespace comm::top
