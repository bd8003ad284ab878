#include "tools/doctor/json.hpp"

#include "tools/common/json.hpp"

namespace comm::doctor {

std::string json_report(const std::vector<std::string>& hosts, const std::vector<std::vector<Problem>>& problems,
                        const Findings& host, const Findings& job, const std::vector<Link>& links) {
    using tools::Json;
    Json json{
        {"version", tools::library_version()}, {"hosts", hosts}, {"problems", Json::array()}, {"links", Json::array()}};
    const auto add = [&](const Json& where, const std::vector<Problem>& found) {
        for (const Problem& problem : found) {
            json["problems"].push_back({{"host", where},
                                        {"topic", problem.topic},
                                        {"problem", problem.what},
                                        {"cure", problem.cure.empty() ? Json() : Json(problem.cure)}});
        }
    };
    for (size_t rank = 0; rank < hosts.size(); ++rank) add(hosts[rank], problems[rank]);
    add(nullptr, job.problems());
    for (const Link& link : links) {
        json["links"].push_back({{"rank", link.low},
                                 {"peer", link.high},
                                 {"transport", link.transport},
                                 {"latency_us", link.latency * 1e6},
                                 {"to_gbs", link.bandwidth[0] / 1e9},
                                 {"from_gbs", link.bandwidth[1] / 1e9},
                                 {"slow", link.slow}});
    }
    for (const Findings* findings : {&host, &job}) {
        for (const Topic& topic : findings->topics()) json["facts"][topic.title] = topic.facts;
    }
    return tools::text_of(json) + '\n';
}

}  // namespace comm::doctor
