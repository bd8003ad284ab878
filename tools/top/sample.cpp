#include "tools/top/sample.hpp"

#include <algorithm>
#include <internal/status_endpoint.hpp>
#include <stdexcept>

#include "tools/common/json.hpp"

namespace comm::top {
namespace {

using tools::Json;

void require_valid(bool valid) {
    if (!valid) throw std::runtime_error("it does not speak this version's protocol");
}

Json parse_message(std::string_view json) {
    constexpr int deepest = 8;
    return Json::parse(json, [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
        require_valid(depth <= deepest);
        return true;
    });
}

size_t rank_in(const Json& json, size_t size) {
    require_valid(json.is_number_unsigned() && json.get<size_t>() < size);
    return json.get<size_t>();
}

std::vector<size_t> ranks_in(const Json& json, size_t size) {
    std::vector<size_t> ranks;
    for (const Json& rank : json) ranks.push_back(rank_in(rank, size));
    return ranks;
}

Waits waits_in(const Json& json, size_t size) {
    Waits waits;
    for (const Json& pair : json) waits[rank_in(pair.at(0), size)] = pair.at(1).get<double>();
    return waits;
}

}  // namespace

std::vector<Rank> parse_ranks(std::string_view json, size_t size) {
    const Json job = parse_message(json);
    require_valid(job.at("version") == status_endpoint::version && job.at("ranks").size() == size);
    std::vector<Rank> ranks;
    for (const Json& rank : job.at("ranks")) ranks.push_back({rank.at("host"), rank.at("pid")});
    return ranks;
}

Answer parse_answer(std::string_view json, size_t size) {
    const Json said = parse_message(json);
    Answer answer;
    answer.rank = rank_in(said.at("rank"), size);
    said.at("call").get_to(answer.call);
    said.at("communicator").get_to(answer.communicator);
    said.at("call_age").get_to(answer.call_age);
    said.at("last_call").get_to(answer.last_call);
    said.at("failure").get_to(answer.failure);
    said.at("age").get_to(answer.age);
    said.at("in_calls").get_to(answer.in_calls);
    said.at("core_wait").get_to(answer.core_wait);
    said.at("period").get_to(answer.period);
    require_valid(answer.age > 0 && answer.period > 0);
    answer.waiting_for = waits_in(said.at("waiting_for"), size);
    answer.waits = waits_in(said.at("waits"), size);
    for (const Json& period : said.at("periods"))
        answer.periods.push_back({period.at("in_calls"), waits_in(period.at("waits"), size)});
    for (const Json& total : said.at("traffic"))
        answer.traffic[total.at("transport").get<std::string>()] = {total.at("sent"), total.at("received")};
    for (const Json& link : said.at("degraded"))
        answer.degraded.push_back({rank_in(link.at("peer"), size), link.at("transport"), link.at("preferred")});
    answer.neighbours = ranks_in(said.at("neighbours"), size);
    answer.lost = ranks_in(said.at("lost"), size);
    return answer;
}

}  // namespace comm::top
