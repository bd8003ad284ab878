#include "tools/top/survey.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <list>
#include <utility>

#include "tools/top/endpoint.hpp"

namespace comm::top {
namespace {

using namespace std::chrono_literals;
using SurveyClock = std::chrono::steady_clock;

// Silences. After the first, more of the host's ranks are tried. After the second the survey is made again, in case a
// rank froze while it passed answers on. After the third, whoever has not answered is frozen.
constexpr auto time_to_greet = 50ms;
constexpr auto time_to_repeat = 400ms;
constexpr auto time_to_answer = 1s;
constexpr auto longest_survey = 20s;

// The survey of one job, through whichever of its ranks on this host greets first.
class JobSurvey {
public:
    explicit JobSurvey(std::vector<Endpoint> endpoints) : untried_(std::move(endpoints)) {
        sample_.id = untried_.front().job;
        sample_.ranks.resize(untried_.front().size);
    }

    // Adds what it waits for, and says whether there is anything.
    bool watch(std::vector<pollfd>& watched);
    void read(const std::vector<pollfd>& watched);
    // None if the job has ended, or its endpoints are not what their names say.
    [[nodiscard]] std::optional<JobSample> result();

private:
    struct Contact {
        explicit Contact(const Endpoint& endpoint) : client(endpoint), rank(endpoint.rank) {}

        Client client;
        size_t rank;
        bool greeted = false;
    };

    void dial(size_t count);
    void take(Contact& contact, const std::string& message);
    [[nodiscard]] Contact* relay();

    std::vector<Endpoint> untried_;
    std::list<Contact> contacts_;
    JobSample sample_;
    bool named_ = false;  // its ranks have been
    bool answered_ = false;
    bool repeated_ = false;
    SurveyClock::time_point last_news_ = SurveyClock::now();
    SurveyClock::time_point last_dial_;
};

JobSurvey::Contact* JobSurvey::relay() {
    const auto greeted = std::ranges::find_if(contacts_, &Contact::greeted);
    return greeted == contacts_.end() ? nullptr : &*greeted;
}

void JobSurvey::dial(size_t count) {
    last_dial_ = SurveyClock::now();
    for (const size_t wanted = contacts_.size() + count; contacts_.size() < wanted && !untried_.empty();) {
        if (!contacts_.emplace_back(untried_.back()).client.process()) contacts_.pop_back();
        untried_.pop_back();
    }
}

bool JobSurvey::watch(std::vector<pollfd>& watched) {
    const auto owes_answer = [](const Rank& rank) { return rank.asked && !rank.answer; };
    const auto now = SurveyClock::now();
    if (sample_.other_version) return false;
    if (answered_ && std::ranges::none_of(sample_.ranks, owes_answer)) return false;
    if (now - last_news_ >= time_to_answer) return false;

    const bool overdue = now - last_news_ >= time_to_repeat && !std::exchange(repeated_, true);
    if (overdue && relay() != nullptr) {
        relay()->client.request_survey();
        dial(1);  // the relay itself may be the one that froze
    }
    if (contacts_.empty() || (relay() == nullptr && now - last_dial_ >= time_to_greet)) dial(contacts_.size() + 1);
    for (const Contact& contact : contacts_) watched.push_back({contact.client.descriptor(), POLLIN, 0});
    return !contacts_.empty();
}

void JobSurvey::read(const std::vector<pollfd>& watched) {
    for (auto contact = contacts_.begin(); contact != contacts_.end();) {
        const auto entry = std::ranges::find(watched, contact->client.descriptor(), &pollfd::fd);
        try {
            if (entry != watched.end() && entry->revents != 0) {
                for (const std::string& message : contact->client.receive()) take(*contact, message);
            }
            ++contact;
        } catch (const OtherVersion&) {
            sample_.other_version = true;
            return;
        } catch (const std::exception&) {
            contact = contacts_.erase(contact);
        }
    }
}

void JobSurvey::take(Contact& contact, const std::string& message) {
    std::vector<Rank>& ranks = sample_.ranks;
    if (!contact.greeted) {
        std::vector<Rank> listed = parse_ranks(message, ranks.size());
        if (!std::exchange(named_, true)) {
            ranks = std::move(listed);
            last_news_ = SurveyClock::now();
        }
        ranks[contact.rank].asked = true;
        if (relay() == nullptr || repeated_) contact.client.request_survey();
        contact.greeted = true;
        return;
    }
    Answer answer = parse_answer(message, ranks.size());
    for (const size_t rank : answer.lost) ranks[rank].lost = true;  // perhaps since its first answer
    if (ranks[answer.rank].answer) return;
    for (const size_t rank : answer.neighbours) ranks[rank].asked = true;
    ranks[answer.rank].answer = std::move(answer);
    answered_ = true;
    last_news_ = SurveyClock::now();
}

std::optional<JobSample> JobSurvey::result() {
    if (contacts_.empty()) return {};
    if (named_ || sample_.other_version) return sample_;
    std::array<char, HOST_NAME_MAX + 1> host{};
    gethostname(host.data(), HOST_NAME_MAX);
    for (const Contact& contact : contacts_)
        sample_.ranks[contact.rank] = {host.data(), contact.client.process().value_or(0), true};
    return sample_;
}

}  // namespace

std::vector<JobSample> survey_jobs() {
    std::map<std::pair<std::string, size_t>, std::vector<Endpoint>> jobs;
    for (const Endpoint& endpoint : find_endpoints()) jobs[{endpoint.job, endpoint.size}].push_back(endpoint);
    std::list<JobSurvey> surveys;
    for (auto& [job, endpoints] : jobs) surveys.emplace_back(std::move(endpoints));

    std::vector<JobSample> samples;
    const auto deadline = SurveyClock::now() + longest_survey;
    while (!surveys.empty()) {
        std::vector<pollfd> watched;
        std::erase_if(surveys, [&](JobSurvey& survey) {
            if (SurveyClock::now() < deadline && survey.watch(watched)) return false;
            if (std::optional<JobSample> sample = survey.result()) samples.push_back(std::move(*sample));
            return true;
        });
        if (!watched.empty()) poll(watched.data(), watched.size(), time_to_greet.count());
        for (JobSurvey& survey : surveys) survey.read(watched);
    }
    std::ranges::sort(samples, {}, &JobSample::id);
    return samples;
}

}  // namespace comm::top
