#include "tools/top/view.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "tools/top/blame.hpp"

namespace comm::top {
namespace {

constexpr double straggler_share = 0.2;
constexpr double shortest_hang = 2;  // in seconds

std::string_view state_of(const Rank& rank) {
    if (rank.answer) return rank.answer->failure.empty() ? "running" : "failed";
    if (rank.lost) return "gone";
    return rank.asked ? "frozen" : "unknown";
}

std::map<std::string, Rate> rates_between(const Answer& first, const Answer& last) {
    std::map<std::string, Rate> rates;
    const double span = last.age - first.age;
    if (span <= 0) return rates;
    for (const auto& [transport, total] : last.traffic) {
        const Traffic earlier = first.traffic.contains(transport) ? first.traffic.at(transport) : Traffic{};
        rates[transport] = {static_cast<double>(total.sent - earlier.sent) / span,
                            static_cast<double>(total.received - earlier.received) / span};
    }
    return rates;
}

size_t most_blamed(const std::vector<Blame>& blame, double Blame::* measure = &Blame::amount) {
    return static_cast<size_t>(std::ranges::max_element(blame, {}, measure) - blame.begin());
}

void name_straggler(JobView& view, size_t rank, const std::string& why) {
    const RankView& straggler = view.ranks[rank];
    view.straggler = rank;
    view.verdict = fmt::format("rank {} ({}, pid {}) {}", rank, straggler.host, straggler.pid, why);
}

// While the ranks are still in order. What holds the job up now goes before what did so earlier.
void judge(JobView& view, const JobSample& job, const std::vector<Blame>& recent, const std::vector<Blame>& total) {
    const std::vector<Blame> present = present_blame(job);
    for (const RankView& rank : view.ranks) {
        const Blame& blame = present[rank.rank];
        if (rank.state != "frozen" || blame.amount == 0) continue;
        return name_straggler(
            view, rank.rank,
            fmt::format("is frozen or cut off: it does not answer, and rank {} has waited {:.1f} s for it",
                        blame.waiter, blame.amount));
    }
    if (const size_t rank = most_blamed(present); present[rank].amount >= shortest_hang && job.ranks[rank].answer) {
        return name_straggler(view, rank,
                              fmt::format("holds up the job: it is in no call, and rank {} has waited {:.1f} s for it",
                                          present[rank].waiter, present[rank].amount));
    }
    if (const size_t rank = most_blamed(recent, &Blame::widespread); recent[rank].widespread >= straggler_share) {
        return name_straggler(
            view, rank,
            fmt::format("is the straggler: it is late for its calls, and keeps rank {} waiting {:.0f}% "
                        "of the time",
                        recent[rank].waiter, 100 * recent[rank].amount));
    }
    if (const size_t rank = most_blamed(total, &Blame::widespread);
        total[rank].widespread > straggler_share * view.age) {
        return name_straggler(view, rank,
                              fmt::format("has been the straggler: it has kept others waiting for {:.1f} s of {:.1f} s",
                                          total[rank].amount, view.age));
    }
    if (const size_t rank = most_blamed(recent); recent[rank].amount >= straggler_share) {
        view.verdict =
            fmt::format("no rank stands out as late: rank {} is early, and waits {:.0f}% of the time for rank {}",
                        recent[rank].waiter, 100 * recent[rank].amount, rank);
        return;
    }
    view.verdict = job.other_version ? "it runs another version of libcomm; use the comm-top that came with that"
                   : view.age > 0    ? "no rank keeps the others waiting"
                                     : "its ranks on this host are frozen; run comm-top on another of its hosts";
}

JobView view_of_job(const JobSample& before, const JobSample& now) {
    const std::vector<Blame> recent = recent_blame(before, now);
    const std::vector<Blame> total = total_blame(now);
    JobView view;
    view.id = now.id;
    for (size_t i = 0; i < now.ranks.size(); ++i) {
        const Rank& rank = now.ranks[i];
        const Answer answer = rank.answer.value_or(Answer{});
        view.ranks.push_back({i, rank.host, rank.pid, state_of(rank), answer, total[i].amount, recent[i].amount,
                              rates_between(before.ranks[i].answer.value_or(Answer{}), answer)});
        view.age = std::max(view.age, answer.age);
    }
    judge(view, now, recent, total);
    // In whole seconds, so that rows do not change places for noise.
    std::ranges::stable_sort(view.ranks, {}, [&](const RankView& rank) {
        return std::tuple(view.straggler != rank.rank, rank.state != "frozen", -std::floor(rank.seconds_waited_for));
    });
    return view;
}

}  // namespace

std::vector<JobView> view_of(const std::vector<JobSample>& before, const std::vector<JobSample>& now) {
    std::vector<JobView> views;
    for (const JobSample& job : now) {
        const auto earlier = std::ranges::find_if(
            before, [&](const JobSample& one) { return one.id == job.id && one.ranks.size() == job.ranks.size(); });
        const JobSample blank{job.id, std::vector<Rank>(job.ranks.size())};
        views.push_back(view_of_job(earlier != before.end() ? *earlier : blank, job));
    }
    return views;
}

}  // namespace comm::top
