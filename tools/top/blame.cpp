#include "tools/top/blame.hpp"

#include <algorithm>
#include <functional>

namespace comm::top {
namespace {

// What one rank did in a stretch of time.
struct Conduct {
    Period period;
    std::string_view busiest;

    [[nodiscard]] double excused() const { return period.in_calls + period.core_wait; }
};

// By rank. One that has not answered has none.
using Conducts = std::map<size_t, Conduct>;

void keep_greater(Blame& kept, const Blame& other) {
    if (other.amount > kept.amount) kept = other;
}

void find_widespread(const Conducts& conducts, std::vector<Blame>& blame) {
    std::map<std::string_view, std::vector<double>> in_calls;  // by communicator, the longest first
    for (const auto& [rank, conduct] : conducts) in_calls[conduct.busiest].push_back(conduct.period.in_calls);
    for (auto& [communicator, times] : in_calls) std::ranges::sort(times, std::greater{});
    for (const auto& [rank, conduct] : conducts) {
        const std::vector<double>& times = in_calls.at(conduct.busiest);
        const size_t others = times.size() - 1;
        const double amount = blame[rank].amount;
        blame[rank].widespread = others == 0 ? amount : std::clamp(times[others / 3] - conduct.excused(), 0.0, amount);
    }
}

std::vector<Blame> blame_for(const Conducts& conducts, size_t size) {
    std::vector<Blame> blame(size);
    for (const auto& [waiter, conduct] : conducts) {
        for (const auto& [rank, waited] : conduct.period.waits) {
            const auto awaited = conducts.find(rank);
            if (awaited == conducts.end()) continue;
            keep_greater(blame[rank], {std::min(waited, conduct.period.in_calls - awaited->second.excused()), waiter});
        }
    }
    find_widespread(conducts, blame);
    return blame;
}

// Ranks double their periods at about the same time, but a survey may come in between.
std::map<size_t, Conducts> conducts_by_period(const JobSample& job) {
    double longest = 0;
    for (const Rank& rank : job.ranks) longest = std::max(longest, rank.answer ? rank.answer->period : 0);
    std::map<size_t, Conducts> periods;
    for (const Rank& rank : job.ranks) {
        if (!rank.answer) continue;
        const Answer& answer = *rank.answer;
        for (size_t i = 0; i < answer.periods.size(); ++i) {
            const double start = static_cast<double>(i) * answer.period;
            Conduct& conduct = periods[static_cast<size_t>(start / longest)][answer.rank];
            conduct.busiest = answer.busiest;
            conduct.period.core_wait += answer.periods[i].core_wait;
            conduct.period.in_calls += answer.periods[i].in_calls;
            for (const auto& [peer, waited] : answer.periods[i].waits) conduct.period.waits[peer] += waited;
        }
    }
    return periods;
}

}  // namespace

std::vector<Blame> total_blame(const JobSample& job) {
    std::vector<Blame> total = present_blame(job);
    std::vector<double> greatest(job.ranks.size());  // of a period
    for (size_t rank = 0; rank < total.size(); ++rank) {
        if (job.ranks[rank].answer) total[rank] = {};
    }
    for (const auto& [index, conducts] : conducts_by_period(job)) {
        const std::vector<Blame> blame = blame_for(conducts, total.size());
        for (size_t rank = 0; rank < total.size(); ++rank) {
            total[rank].amount += blame[rank].amount;
            total[rank].widespread += blame[rank].widespread;
            if (blame[rank].amount > greatest[rank]) total[rank].waiter = blame[rank].waiter;
            greatest[rank] = std::max(greatest[rank], blame[rank].amount);
        }
    }
    return total;
}

// Each rank's times are shares of its own span, since the ranks do not all answer at once.
std::vector<Blame> recent_blame(const JobSample& before, const JobSample& now) {
    Conducts conducts;
    for (size_t rank = 0; rank < now.ranks.size(); ++rank) {
        const std::optional<Answer>& first = before.ranks[rank].answer;
        const std::optional<Answer>& last = now.ranks[rank].answer;
        if (!first || !last || last->age <= first->age) continue;
        const double span = last->age - first->age;
        Conduct& conduct = conducts[rank];
        conduct.busiest = last->busiest;
        conduct.period.core_wait = (last->core_wait - first->core_wait) / span;
        conduct.period.in_calls = (last->in_calls - first->in_calls) / span;
        for (const auto& [peer, waited] : last->waits)
            conduct.period.waits[peer] = (waited - (first->waits.contains(peer) ? first->waits.at(peer) : 0)) / span;
    }
    return blame_for(conducts, now.ranks.size());
}

std::vector<Blame> present_blame(const JobSample& job) {
    std::vector<Blame> blame(job.ranks.size());
    for (const Rank& waiter : job.ranks) {
        if (!waiter.answer) continue;
        for (const auto& [rank, waited] : waiter.answer->waiting_for) {
            const std::optional<Answer>& awaited = job.ranks[rank].answer;
            if (!awaited || awaited->call.empty()) keep_greater(blame[rank], {waited, waiter.answer->rank});
        }
    }
    return blame;
}

}  // namespace comm::top
