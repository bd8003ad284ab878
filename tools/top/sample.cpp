#include "tools/top/sample.hpp"

#include <algorithm>
#include <internal/status_endpoint.hpp>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace comm::top {
namespace {

// Not the ordered kind, whose objects copy their members as they grow, and so recurse as deep as a message nests.
using Parsed = nlohmann::json;

void require_valid(bool valid) {
    if (!valid) throw std::runtime_error("it does not speak this version's protocol");
}

size_t rank_in(const Parsed& json, size_t size) {
    require_valid(json.is_number_unsigned() && json.get<size_t>() < size);
    return json.get<size_t>();
}

std::vector<size_t> ranks_in(const Parsed& json, size_t size) {
    std::vector<size_t> ranks;
    for (const Parsed& rank : json) ranks.push_back(rank_in(rank, size));
    return ranks;
}

Waits waits_in(const Parsed& json, size_t size) {
    Waits waits;
    for (const Parsed& pair : json) waits[rank_in(pair.at(0), size)] = pair.at(1).get<double>();
    return waits;
}

}  // namespace

std::vector<Rank> parse_ranks(std::string_view json, size_t size) {
    const Parsed job = Parsed::parse(json);
    if (job.at("version") != status_endpoint::version) throw OtherVersion();
    require_valid(job.at("ranks").size() == size);
    std::vector<Rank> ranks;
    for (const Parsed& rank : job.at("ranks")) ranks.push_back({rank.at("host"), rank.at("pid")});
    return ranks;
}

Answer parse_answer(std::string_view json, size_t size) {
    const Parsed said = Parsed::parse(json);
    Answer answer;
    answer.rank = rank_in(said.at("rank"), size);
    said.at("call").get_to(answer.call);
    said.at("communicator").get_to(answer.communicator);
    said.at("call_age").get_to(answer.call_age);
    said.at("last_call").get_to(answer.last_call);
    said.at("busiest").get_to(answer.busiest);
    said.at("failure").get_to(answer.failure);
    said.at("age").get_to(answer.age);
    said.at("in_calls").get_to(answer.in_calls);
    said.at("core_wait").get_to(answer.core_wait);
    said.at("period").get_to(answer.period);
    require_valid(answer.age > 0 && answer.period > 0);
    answer.waiting_for = waits_in(said.at("waiting_for"), size);
    answer.waits = waits_in(said.at("waits"), size);
    for (const Parsed& period : said.at("periods"))
        answer.periods.push_back({period.at("in_calls"), period.at("core_wait"), waits_in(period.at("waits"), size)});
    for (const Parsed& total : said.at("traffic"))
        answer.traffic[total.at("transport").get<std::string>()] = {total.at("sent"), total.at("received")};
    for (const Parsed& link : said.at("degraded")) {
        answer.degraded.push_back({rank_in(link.at("peer"), size), link.at("transport"), link.at("preferred"),
                                   link.at("rails"), link.at("expected_rails")});
    }
    answer.neighbours = ranks_in(said.at("neighbours"), size);
    answer.lost = ranks_in(said.at("lost"), size);
    return answer;
}

}  // namespace comm::top
