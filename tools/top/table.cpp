#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "tools/common/words.hpp"
#include "tools/top/formats.hpp"

namespace comm::top {
namespace {

using tools::printable;
using Row = std::vector<std::string>;

std::string span_text(double seconds) {
    if (seconds < 1) return fmt::format("{:.0f} ms", seconds * 1000);
    if (seconds < 1000) return fmt::format("{:.1f} s", seconds);
    return seconds < 36000 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string rate_text(double bytes) {
    constexpr std::array units{"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 999.5 && unit + 1 < units.size(); ++unit) bytes /= 1000;
    return fmt::format("{:.{}f} {}/s", bytes, unit > 0 && bytes < 99.95 ? 1 : 0, units.at(unit));
}

std::string counted(size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string activity_of(const RankView& rank) {
    const Answer& answer = rank.answer;
    if (rank.state != "running") return std::string(rank.state) + (answer.failure.empty() ? "" : ": " + answer.failure);
    if (answer.call.empty()) return answer.last_call.empty() ? "in no call" : "in no call, after " + answer.last_call;
    return answer.communicator.empty() ? answer.call : answer.call + " on " + answer.communicator;
}

Row row_of(const RankView& rank, const std::set<std::string>& transports) {
    const bool answered = rank.answer.age > 0;
    Row row{std::to_string(rank.rank), printable(rank.host), rank.pid != 0 ? std::to_string(rank.pid) : "",
            fmt::format("{:.1f} s", rank.seconds_waited_for),
            answered ? fmt::format("{:.0f}%", 100 * rank.share_waited_for) : ""};
    for (const std::string& transport : transports) {
        const auto rate = rank.rates.find(transport);
        row.push_back(rate != rank.rates.end() ? rate_text(rate->second.sent + rate->second.received) : "");
    }
    row.push_back(rank.answer.call.empty() ? "" : span_text(rank.answer.call_age));
    row.push_back(printable(activity_of(rank)));
    return row;
}

// Numbers stand at the right, and the last column may be as long as it likes.
std::vector<std::string> aligned(const std::vector<Row>& rows) {
    constexpr size_t host_column = 1;
    std::vector<std::string> lines(rows.size());
    for (size_t column = 0; column + 1 < rows.front().size(); ++column) {
        size_t width = 0;
        for (const Row& row : rows) width = std::max(width, row[column].size());
        for (size_t i = 0; i < rows.size(); ++i) {
            lines[i] += column == host_column ? fmt::format("{:<{}}  ", rows[i][column], width)
                                              : fmt::format("{:>{}}  ", rows[i][column], width);
        }
    }
    for (size_t i = 0; i < rows.size(); ++i) lines[i] += rows[i].back();
    return lines;
}

std::string fault_of(const DegradedLink& link) {
    if (link.transport.empty()) return "is down";
    if (link.expected_rails > 0)
        return fmt::format("has {} of its {} {} rails", link.rails, link.expected_rails, link.transport);
    return fmt::format("uses {} in place of {}", link.transport, link.preferred);
}

// One line for a pair, which both of its ends report.
void add_degraded_links(const JobView& job, std::vector<Line>& lines) {
    constexpr size_t most_shown = 5;
    std::map<std::pair<size_t, size_t>, DegradedLink> pairs;
    for (const RankView& rank : job.ranks) {
        for (const DegradedLink& link : rank.answer.degraded) pairs.emplace(std::minmax(rank.rank, link.peer), link);
    }
    size_t shown = 0;
    for (const auto& [pair, link] : pairs) {
        if (++shown > most_shown) break;
        lines.push_back(
            {printable(fmt::format("the link between ranks {} and {} {}", pair.first, pair.second, fault_of(link))),
             Line::Style::alert});
    }
    if (pairs.size() > most_shown)
        lines.push_back({"and " + counted(pairs.size() - most_shown, "more degraded link"), Line::Style::alert});
}

void add_job(const JobView& job, std::vector<Line>& lines) {
    std::set<std::string> hosts;
    std::set<std::string> transports;
    for (const RankView& rank : job.ranks) {
        hosts.insert(rank.host);
        for (const auto& [transport, rate] : rank.rates) transports.insert(transport);
    }
    std::string title = fmt::format("job {}: {}", job.id, counted(job.ranks.size(), "rank"));
    if (job.age > 0) title += fmt::format(" on {}, up {}", counted(hosts.size(), "host"), span_text(job.age));
    lines.push_back({title});
    lines.push_back({printable(job.verdict), job.straggler ? Line::Style::verdict : Line::Style::plain});
    add_degraded_links(job, lines);

    std::vector<Row> rows{{"RANK", "HOST", "PID", "WAITED FOR", "NOW"}};
    for (const std::string& transport : transports) rows.front().push_back(printable(transport));
    rows.front().insert(rows.front().end(), {"AGE", "CALL"});
    for (const RankView& rank : job.ranks) rows.push_back(row_of(rank, transports));
    const std::vector<std::string> texts = aligned(rows);
    lines.push_back({texts.front(), Line::Style::heading});
    for (size_t i = 0; i < job.ranks.size(); ++i) {
        const bool alert = job.straggler == job.ranks[i].rank || job.ranks[i].state == "frozen";
        lines.push_back({texts[i + 1], alert ? Line::Style::alert : Line::Style::plain});
    }
}

}  // namespace

std::vector<Line> table_of(const std::vector<JobView>& jobs) {
    if (jobs.empty()) return {{"This user has no libcomm job with a rank on this host."}};
    std::vector<Line> lines;
    for (const JobView& job : jobs) {
        if (!lines.empty()) lines.emplace_back();
        add_job(job, lines);
    }
    return lines;
}

}  // namespace comm::top
