#include "lib/job/surveyor.hpp"

#include <set>

namespace comm {
namespace {

// More than a member that runs leaves unacknowledged, and less than would fill the socket of one that is frozen.
constexpr size_t longest_survey_backlog = 1024;

}  // namespace

void Surveyor::serve(const Poller& poller) {
    if (endpoint_.serve(poller, serial_ + 1)) on_survey(self_, {static_cast<uint32_t>(self_), ++serial_});
}

// The first connected member from each distance of ±2^k on. A rank that is connected to all still asks only a few.
std::vector<int> Surveyor::neighbours() const {
    const std::vector<int> connected = mesh_.members(ControlMesh::State::connected);
    if (connected.empty()) return {};
    const auto size = static_cast<int>(job_.members.size());
    std::set<int> chosen;
    for (int distance = 1; distance < size; distance *= 2) {
        const auto ahead = std::ranges::lower_bound(connected, (self_ + distance) % size);
        const auto behind = std::ranges::upper_bound(connected, (self_ + size - distance) % size);
        chosen.insert(ahead == connected.end() ? connected.front() : *ahead);
        chosen.insert(behind == connected.begin() ? connected.back() : *std::prev(behind));
    }
    return {chosen.begin(), chosen.end()};
}

void Surveyor::send(int member, Content content) {
    if (mesh_.is_connected(member)) mesh_.send(member, {0, 0, std::move(content)});
}

// A process that is short of memory only leaves its part undone.
void Surveyor::on_survey(int from, const Survey& survey) {
    if (survey.origin >= job_.members.size()) return;
    if_memory_allows([&] {
        Route& route = routes_[survey.origin];
        if (survey.serial <= route.serial) return;
        route = {survey.serial, from};

        std::vector<int> asked = neighbours();
        for (const int member : asked) {
            if (member != from && mesh_.unacknowledged(member) < longest_survey_backlog) send(member, survey);
        }
        RankStatus status = describe_();
        status.neighbours = std::move(asked);
        status.lost = mesh_.members(ControlMesh::State::lost);
        on_answer({survey, static_cast<uint32_t>(self_), json_of(self_, status)});
    });
}

// A member's route is never to one with an older survey, so an answer cannot go round in a circle.
void Surveyor::on_answer(const SurveyAnswer& answer) {
    const auto route = routes_.find(answer.survey.origin);
    if (route == routes_.end()) return;
    if_memory_allows([&] {
        if (answer.survey.origin != static_cast<uint32_t>(self_)) return send(route->second.from, answer);
        endpoint_.deliver(answer.survey.serial, answer.member, answer.json);
    });
}

}  // namespace comm
