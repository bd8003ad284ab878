#include <fmt/format.h>

#include "tools/top/formats.hpp"

namespace comm::top {
namespace {

std::string label(std::string_view name, std::string_view value) {
    std::string text = fmt::format("{}=\"", name);
    for (const char character : value) {
        if (character == '\\' || character == '"' || character == '\n') text += '\\';
        text += character == '\n' ? 'n' : character;
    }
    return text + '"';
}

// The samples of one metric must stand together.
class Metrics {
public:
    void add(std::string_view name, std::string_view help, const std::string& labels, double value) {
        std::string& family = families_[name];
        if (family.empty()) {
            family = fmt::format("# HELP libcomm_{0} {1}\n# TYPE libcomm_{0} {2}\n", name, help,
                                 name.ends_with("_total") ? "counter" : "gauge");
        }
        family += fmt::format("libcomm_{}{} {}\n", name, labels.empty() ? "" : '{' + labels + '}', value);
    }

    [[nodiscard]] std::string text() const {
        std::string text;
        for (const auto& [name, family] : families_) text += family;
        return text;
    }

private:
    std::map<std::string_view, std::string> families_;
};

// Prometheus has a label "job" of its own.
void add_rank(Metrics& metrics, const JobView& job, const RankView& rank) {
    const Answer& answer = rank.answer;
    const std::string labels =
        fmt::format("{},rank=\"{}\",{}", label("job_id", job.id), rank.rank, label("host", rank.host));
    metrics.add("rank_state", "1 for the state that the rank is in.", labels + ',' + label("state", rank.state), 1);
    metrics.add("straggler", "1 if the rank is its job's straggler.", labels, job.straggler == rank.rank ? 1 : 0);
    metrics.add("waited_for_seconds", "How long others have waited for the rank.", labels, rank.seconds_waited_for);
    if (answer.age == 0) return;
    metrics.add("waited_for_ratio", "The share of the last second for which others waited for the rank.", labels,
                rank.share_waited_for);
    metrics.add("call_age_seconds", "How long the rank has been in its current call.", labels, answer.call_age);
    metrics.add("in_calls_seconds_total", "How long the rank has been in calls.", labels, answer.in_calls);
    metrics.add("degraded_links", "Peers to which the rank's link is down, lacks a rail or uses a fallback.", labels,
                static_cast<double>(answer.degraded.size()));
    for (const auto& [transport, total] : answer.traffic) {
        const std::string by_transport = labels + ',' + label("transport", transport);
        metrics.add("sent_bytes_total", "Data that the rank has sent.", by_transport, static_cast<double>(total.sent));
        metrics.add("received_bytes_total", "Data that the rank has received.", by_transport,
                    static_cast<double>(total.received));
    }
}

}  // namespace

std::string metrics_of(const std::vector<JobView>& jobs) {
    Metrics metrics;
    metrics.add("jobs", "This user's jobs that have a rank on this host.", "", static_cast<double>(jobs.size()));
    for (const JobView& job : jobs) {
        for (const RankView& rank : job.ranks) add_rank(metrics, job, rank);
    }
    return metrics.text();
}

}  // namespace comm::top
