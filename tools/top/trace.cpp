// What `comm-top --trace` prints.
#include "tools/top/trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <span>
#include <system_error>
#include <tuple>

#include "tools/common/json.hpp"
#include "tools/common/words.hpp"
#include "tools/top/trace_blame.hpp"

namespace comm::tools::trace {
namespace {

// A straggler keeps some rank waiting for this share of the job, and is waited for this many times as long as most.
constexpr double least_share = 0.1;
constexpr double least_ratio = 3;
constexpr size_t most_rows = 16;
constexpr size_t most_calls = 5;

std::string duration(double seconds) {
    return seconds < 1 ? fmt::format("{:.1f} ms", seconds * 1e3) : fmt::format("{:.2f} s", seconds);
}

// "rank 3", "ranks 0-2, 5"
std::string list_ranks(std::vector<int> ranks) {
    constexpr size_t longest = 60;
    std::ranges::sort(ranks);
    std::string text = ranks.size() == 1 ? "rank " : "ranks ";
    for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
        if (text.size() > longest) return fmt::format("{} and {} more", text, ranks.size() - first);
        while (last + 1 < ranks.size() && ranks[last + 1] <= int64_t{ranks[last]} + 1) ++last;
        text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
        if (last > first) text += fmt::format("-{}", ranks[last]);
    }
    return text;
}

std::string name_rank(const RankSummary& rank) {
    if (rank.track == nullptr) return fmt::format("rank {} (whose timeline is missing)", rank.rank);
    return fmt::format("rank {} ({}, pid {})", rank.rank, rank.track->host, rank.track->pid);
}

std::string name_call(const CallName& call, std::optional<int64_t> number = {}) {
    return fmt::format("{}{}{}{}", call.first, number ? fmt::format(" #{}", *number) : "",
                       call.second.empty() ? "" : " of ", call.second);
}

template <class Key>
std::vector<std::pair<Key, double>> longest_first(const std::map<Key, double>& seconds) {
    std::vector<std::pair<Key, double>> sorted(seconds.begin(), seconds.end());
    std::ranges::stable_sort(sorted, std::greater{}, &std::pair<Key, double>::second);
    return sorted;
}

class JobReport {
public:
    explicit JobReport(const JobSummary& job) : job_(job) {
        for (const RankSummary& rank : job.ranks) order_.push_back(&rank);
        std::ranges::sort(order_, {},
                          [](const RankSummary* rank) { return std::pair(-rank->seconds_waited_for, rank->rank); });
    }

    [[nodiscard]] std::string text() const {
        std::string text;
        const auto line = [&](const std::string& words) { text += printable(words) + '\n'; };
        line(fmt::format("A job of {} rank{}, traced for {}", order_.size(), order_.size() == 1 ? "" : "s",
                         duration(job_.seconds)));
        line(verdict());
        for (const std::string& sentence : remarks()) line(sentence);
        line("");
        size_t width = 4;
        const auto shown = std::span(order_).first(std::min(order_.size(), most_rows));
        for (const RankSummary* const rank : shown) width = std::max(width, rank->track ? rank->track->host.size() : 0);
        const auto row = [&](const auto&... cells) {
            line(fmt::format("{1:>6}  {2:<{0}}  {3:>7}  {4:>10}  {5:>10}  {6}", width, cells...));
        };
        row("rank", "host", "pid", "waiting", "waited for", "by");
        for (const RankSummary* const rank : shown) {
            const Track* const track = rank->track;
            row(rank->rank, track ? track->host : "?", track ? std::to_string(track->pid) : "?",
                track ? duration(rank->seconds_waiting) : "?", duration(rank->seconds_waited_for), waiters_of(*rank));
        }
        if (shown.size() < order_.size())
            line(fmt::format("  and {} more, which --json has", order_.size() - shown.size()));
        if (const RankSummary& first = *order_.front(); first.longest) {
            line("");
            line(fmt::format("The others waited for rank {} in", first.rank));
            const auto calls = longest_first(first.by_call);
            for (const auto& [call, seconds] : std::span(calls).first(std::min(calls.size(), most_calls)))
                line(fmt::format("{:>12}  {}", duration(seconds), name_call(call)));
            line(fmt::format("The longest wait for it was {}, by rank {} in {}.", duration(first.longest->seconds),
                             job_.ranks[first.longest->waiter].rank,
                             name_call(first.longest->call, first.longest->number)));
        }
        return text;
    }

    [[nodiscard]] Json json() const {
        Json ranks = Json::array();
        for (const RankSummary* const rank : order_) ranks.push_back(json_of(*rank));
        Json unfinished = Json::array();
        for (const BlamedWait& wait : job_.unfinished) unfinished.push_back(json_of(wait));
        return {{"begin", job_.begin},
                {"seconds", job_.seconds},
                {"straggler", has_straggler() ? Json(order_.front()->rank) : Json()},
                {"summary", verdict()},
                {"clock_correction_seconds", job_.clock_correction},
                {"seconds_without_origin", job_.seconds_without_origin},
                {"unfinished", unfinished},
                {"ranks", ranks}};
    }

private:
    static double longest_for_one(const RankSummary& rank) {
        return rank.by_waiter.empty() ? 0 : longest_first(rank.by_waiter).front().second;
    }

    [[nodiscard]] bool has_straggler() const {
        const RankSummary& first = *order_.front();
        return !first.by_waiter.empty() && longest_for_one(first) >= least_share * job_.seconds &&
               first.seconds_waited_for >= least_ratio * order_[order_.size() / 2]->seconds_waited_for;
    }

    [[nodiscard]] std::string waiters_of(const RankSummary& rank) const {
        std::vector<int> waiters;
        const double least = longest_for_one(rank) / 10;
        for (const auto& [waiter, seconds] : rank.by_waiter) {
            if (seconds >= least) waiters.push_back(job_.ranks[waiter].rank);
        }
        return waiters.empty() ? "nobody" : list_ranks(waiters);
    }

    [[nodiscard]] std::string verdict() const {
        if (!has_straggler()) return "No rank stands out as a straggler.";
        const RankSummary& rank = *order_.front();
        const double seconds = longest_for_one(rank);
        const char* const why = rank.track == nullptr ? "Give its host's file too, since it may only pass the waits on."
                                : 2 * rank.seconds_late >= rank.seconds_waited_for
                                    ? "It came late to the calls."
                                    : "It was in the calls, but slow to do its part.";
        return fmt::format(
            "The straggler is {}: it kept {} waiting for up to {} each, {:.0f}% of the time, most of all "
            "in {}. {}",
            name_rank(rank), waiters_of(rank), duration(seconds), 100 * seconds / job_.seconds,
            name_call(longest_first(rank.by_call).front().first), why);
    }

    [[nodiscard]] std::vector<std::string> remarks() const {
        std::vector<std::string> remarks;
        std::map<std::tuple<std::optional<size_t>, CallName, std::optional<int64_t>>, std::vector<int>> stuck;
        for (const BlamedWait& wait : job_.unfinished)
            stuck[{wait.origin, wait.call, wait.number}].push_back(job_.ranks[wait.waiter].rank);
        for (const auto& [where, waiters] : stuck) {
            const auto& [origin, call, number] = where;
            if (remarks.size() == most_rows) break;
            remarks.push_back(fmt::format("The timeline ends with {} waiting in {}{}.", list_ranks(waiters),
                                          name_call(call, number),
                                          origin ? " for " + name_rank(job_.ranks[*origin]) : ""));
        }
        std::vector<int> missing;
        double waiting = 0;
        for (const RankSummary& rank : job_.ranks) {
            if (rank.track == nullptr) missing.push_back(rank.rank);
            waiting += rank.seconds_waiting;
        }
        if (!missing.empty()) remarks.push_back(fmt::format("The files have no timeline of {}.", list_ranks(missing)));
        if (job_.seconds_without_origin > waiting / 2) {
            remarks.push_back(fmt::format("{:.0f}% of the waiting is no rank's doing: data was on its way.",
                                          100 * job_.seconds_without_origin / waiting));
        }
        if (job_.clock_correction >= 1e-3) {
            remarks.push_back(fmt::format("The hosts' clocks seem to differ by up to {}, which is allowed for.",
                                          duration(job_.clock_correction)));
        }
        return remarks;
    }

    [[nodiscard]] Json json_of(const BlamedWait& wait) const {
        return {{"rank", job_.ranks[wait.waiter].rank},
                {"origin", wait.origin ? Json(job_.ranks[*wait.origin].rank) : Json()},
                {"call", wait.call.first},
                {"number", wait.number ? Json(*wait.number) : Json()},
                {"communicator", wait.call.second},
                {"seconds", wait.seconds}};
    }

    [[nodiscard]] Json json_of(const RankSummary& rank) const {
        Json waiters = Json::array();
        for (const auto& [waiter, seconds] : longest_first(rank.by_waiter))
            waiters.push_back({{"rank", job_.ranks[waiter].rank}, {"seconds", seconds}});
        Json calls = Json::array();
        for (const auto& [call, seconds] : longest_first(rank.by_call))
            calls.push_back({{"call", call.first}, {"communicator", call.second}, {"seconds", seconds}});
        return {{"rank", rank.rank},
                {"host", rank.track ? Json(rank.track->host) : Json()},
                {"pid", rank.track ? Json(rank.track->pid) : Json()},
                {"seconds_waiting", rank.seconds_waiting},
                {"seconds_waited_for", rank.seconds_waited_for},
                {"seconds_late", rank.seconds_late},
                {"waiters", waiters},
                {"calls", calls},
                {"longest", rank.longest ? json_of(*rank.longest) : Json()}};
    }

    const JobSummary& job_;
    std::vector<const RankSummary*> order_;  // the most waited for first
};

std::string report_of(const std::vector<std::string>& files, bool json) {
    Timelines timelines = read_timelines(files);
    for (const std::string& note : timelines.notes) fmt::print(stderr, "comm-top: {}\n", printable(note));
    Json jobs = Json::array();
    std::string text;
    for (const JobSummary& job : summarize_jobs(timelines)) {
        if (json) jobs.push_back(JobReport(job).json());
        if (!json) text += (text.empty() ? "" : "\n\n") + JobReport(job).text();
    }
    return json ? text_of({{"jobs", jobs}}) + '\n' : text;
}

}  // namespace
}  // namespace comm::tools::trace

int comm::tools::summarize_traces(const std::vector<std::string>& files, bool json) {
    try {
        fmt::print("{}", trace::report_of(files, json));
        if (std::fflush(stdout) != 0)
            throw std::system_error(errno, std::generic_category(), "cannot write the summary");
        return 0;
    } catch (const std::exception& error) {
        fmt::print(stderr, "comm-top: {}\n", printable(error.what()));
        return 1;
    }
}
