// The table and the JSON file of nccl-tests 2.19, with the labels, keys and order of columns that scripts look for.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <numeric>
#include <utility>

#include "tools/common/json.hpp"
#include "tools/perf/report.hpp"

namespace comm::perf {
namespace {

using tools::Json;
using tools::text_of;

std::string time_of_day() {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    std::array<char, 32> text{};
    return {text.data(), std::strftime(text.data(), text.size(), "%F %T", localtime_r(&now, &local))};
}

// Of the iterations' times.
struct Spread {
    Spread(const Measurement& m, int skipped) : sorted(m.each.begin() + skipped, m.each.end()) {
        std::ranges::sort(sorted);
        const auto count = static_cast<double>(sorted.size());
        mean = std::accumulate(sorted.begin(), sorted.end(), 0.0) / count;
        double squares = 0;
        for (const double time : sorted) squares += (time - mean) * (time - mean);
        deviation = std::sqrt(squares / count);
    }

    [[nodiscard]] double percent() const { return mean > 0 ? 100 * deviation / mean : 0; }

    std::vector<double> sorted;
    double mean = 0;
    double deviation = 0;
};

// nccl-tests has no "none" for these two.
std::string_view redop_of(const Options& options, const Row& row) {
    if (options.collective->hypercube) return "";
    return options.collective->name == "sendrecv" ? "sum" : row.operation;
}

class NcclTestsTable final : public Report {
public:
    explicit NcclTestsTable(const Options& options)
        : options_(options), program_(options.nccl_tests ? options.nccl_tests->program : "comm-perf") {}

    std::string header(const Run& run) override {
        const bool multiplies = options_.step_factor > 1;
        std::string text = fmt::format(
            "# comm-perf of libcomm {}, {} memory\n# Collective test starting: {}\n"
            "# nThread {} nGpus {} minBytes {} maxBytes {} step: {}({}) warmup iters: {} iters: {} agg iters: {} "
            "validation: {} graph: {} unalign: {}\n",
            tools::library_version(), name_of(options_.memory), program_, options_.threads, options_.gpus,
            options_.min_bytes, options_.max_bytes, multiplies ? options_.step_factor : options_.step_bytes,
            multiplies ? "factor" : "bytes", options_.warmups, options_.iterations, options_.aggregated,
            options_.checks, options_.graph_launches, options_.offset);
        if (options_.nccl_tests) {
            for (const std::string& effect : options_.nccl_tests->variables) text += fmt::format("# {}\n", effect);
        }
        text += "#\n# Using devices\n";
        for (int index = 0; const Rank& rank : run.ranks) {
            text += fmt::format("#  Rank {:2} Group {:2} Pid {:6} on {:>10} device {:2} {}\n", index++, rank.group,
                                rank.pid, rank.host, rank.gpu, rank.device);
        }
        const std::string names = usual(options_.cpu_time ? "cputime" : "time", "algbw", "busbw", "#wrong") +
                                  spread("i_min", "i_max", "i_p99", "i_cv%");
        const std::string units = usual("(us)", "(GB/s)", "(GB/s)", "") + spread("(us)", "(us)", "(us)", "(%)");
        text += fmt::format("#\n#{0}{1:^{3}}{2:^{3}}\n", lead("", "", "", "", ""), "out-of-place", "in-place",
                            names.size());
        text +=
            fmt::format("#{0}{1}{1}{2}\n", lead("size", "count", "type", "redop", "root"), names, stamp("timestamp"));
        return text + fmt::format("#{0}{1}{1}\n", lead("(B)", "(elements)", "", "", ""), units);
    }

    std::string row(const Row& row) override {
        return fmt::format(" {}{}{}{}\n", lead(row.size, row.count, row.type, redop_of(options_, row), row.root),
                           figures(row.out_of_place), figures(row.in_place.value_or(row.out_of_place)),
                           stamp(time_of_day()));
    }

    std::string footer(const Totals& totals) override {
        const auto verdict = [](bool good) { return good ? "OK" : "FAILED"; };
        return fmt::format(
            "# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g} {}\n#\n# Collective test concluded: "
            "{}\n#\n\n",
            totals.wrong, verdict(totals.wrong == 0), totals.mean_bus_bandwidth,
            totals.fast_enough ? verdict(*totals.fast_enough) : "", program_);
    }

private:
    static std::string lead(const auto&... cells) {
        return fmt::format("{:>11}  {:>12}  {:>8}  {:>6}  {:>6}", cells...);
    }
    static std::string usual(const auto&... cells) { return fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}", cells...); }

    // With fewer decimals where the column has no room for two.
    static std::string fitted(double value, size_t width = 7) {
        for (int decimals = 2;; --decimals) {
            std::string text = fmt::format("{:.{}f}", value, decimals);
            if (text.size() <= width || decimals == 0) return text;
        }
    }

    [[nodiscard]] std::string spread(const auto&... cells) const {
        return options_.spread ? fmt::format("  {:>7}  {:>7}  {:>7}  {:>7}", cells...) : "";
    }

    [[nodiscard]] std::string stamp(std::string_view cell) const {
        return options_.timestamps ? fmt::format("{:>21}", cell) : "";
    }

    [[nodiscard]] std::string figures(const Measurement& m) const {
        std::string text = usual(fitted(options_.cpu_time ? m.cpu_time : m.time), fitted(m.algorithm_bandwidth, 6),
                                 fitted(m.bus_bandwidth, 6), m.wrong ? std::to_string(*m.wrong) : "N/A");
        if (!options_.spread) return text;
        const Spread times(m, options_.skipped);
        return text + spread(fitted(times.sorted.front()), fitted(times.sorted.back()),
                             fitted(percentile(times.sorted, 99)), fitted(times.percent()));
    }

    const Options& options_;
    std::string program_;
};

// Its truth values and its root are strings, as they are there.
class NcclTestsJson final : public Report {
public:
    explicit NcclTestsJson(const Options& options) : options_(options) {}

    std::string header(const Run& run) override {
        const bool multiplies = options_.step_factor > 1;
        Json config{
            {"nthreads", options_.threads},
            {"ngpus", options_.gpus},
            {"minimum_bytes", options_.min_bytes},
            {"maximum_bytes", options_.max_bytes},
            {multiplies ? "step_factor" : "step_bytes", multiplies ? options_.step_factor : options_.step_bytes},
            {"warmup_iters", options_.warmups},
            {"iterations", options_.iterations},
            {"aggregated_iterations", options_.aggregated},
            {"validation", options_.checks},
            {"graph", options_.graph_launches},
            {"blocking_collectives", truth(options_.blocking != Blocking::none)},
            {"per_iter_timing", truth(options_.spread)},
            {"per_iter_skip", options_.skipped},
            {"parallel_init", truth(true)}};
        for (int index = 0; const Rank& rank : run.ranks) {
            const size_t bracket = rank.device.find(']');
            config["devices"].push_back({{"rank", index++},
                                         {"group", rank.group},
                                         {"pid", rank.pid},
                                         {"hostname", rank.host},
                                         {"device", rank.gpu},
                                         {"device_hex", rank.device.substr(1, bracket - 1)},
                                         {"device_info", rank.device.substr(bracket + 2)}});
        }
        const Json json{{"version", 3},
                        {"start_time", time_of_day()},
                        {"args", options_.command},
                        {"env", settings()},
                        {"libcomm_version", tools::library_version()},
                        {"memory", name_of(options_.memory)},
                        {"config", config}};
        return fmt::format("{{{},\n\"results\":[\n", members(json));
    }

    std::string row(const Row& row) override {
        Json json{{"size", row.size},
                  {"count", row.count},
                  {"type", row.type},
                  {"redop", redop_of(options_, row)},
                  {"root", fmt::format("{:6}", row.root)}};
        add(json, "out_of_place", row.out_of_place);
        add(json, "in_place", row.in_place);
        json["actual_iterations"] = options_.iterations;
        json["experiment_name"] = "";
        return fmt::format("{}{}\n", std::exchange(separator_, ','), text_of(json));
    }

    std::string footer(const Totals& totals) override {
        const char* const fast_enough = totals.fast_enough ? truth(*totals.fast_enough) : "unchecked";
        const Json json{{"out_of_bounds", {{"count", totals.wrong}, {"okay", truth(totals.wrong == 0)}}},
                        {"average_bus_bandwidth", {{"bandwidth", totals.mean_bus_bandwidth}, {"okay", fast_enough}}},
                        {"errors", Json::array()},
                        {"end_time", time_of_day()}};
        return fmt::format("],\n{}}}\n", members(json));
    }

private:
    static const char* truth(bool value) { return value ? "true" : "false"; }

    // Without the object's braces.
    static std::string members(const Json& object) {
        const std::string text = text_of(object);
        return text.substr(1, text.size() - 2);
    }

    // Results get passed around, and the rest of the environment may hold secrets.
    static std::vector<std::string> settings() {
        std::vector<std::string> found;
        for (char** entry = environ; *entry != nullptr; ++entry) {
            const std::string_view text = *entry;
            if (text.starts_with("NCCL_") || text.starts_with("CUDA_")) found.emplace_back(text);
        }
        return found;
    }

    void add(Json& json, const std::string& placement, const std::optional<Measurement>& m) const {
        json[placement] = nullptr;
        if (!m) return;
        json[placement] = {{options_.cpu_time ? "cpu_time" : "time", options_.cpu_time ? m->cpu_time : m->time},
                           {"alg_bw", m->algorithm_bandwidth},
                           {"bus_bw", m->bus_bandwidth},
                           {"nwrong", m->wrong ? Json(*m->wrong) : Json()}};
        if (!options_.spread) return;
        const Spread times(*m, options_.skipped);
        json[placement + "_per_iter"] = {{"skipped_iterations", options_.skipped},
                                         {"min_us", times.sorted.front()},
                                         {"max_us", times.sorted.back()},
                                         {"avg_us", times.mean},
                                         {"p50_us", percentile(times.sorted, 50)},
                                         {"p95_us", percentile(times.sorted, 95)},
                                         {"p99_us", percentile(times.sorted, 99)},
                                         {"stdev_us", times.deviation},
                                         {"cv_pct", times.percent()},
                                         {"times_us", m->each}};
        if (m->each_by_process.size() > 1)
            json[placement + "_per_iter"]["per_process_max_times_us"] = m->each_by_process;
    }

    const Options& options_;
    char separator_ = ' ';
};

}  // namespace

std::unique_ptr<Report> nccl_tests_table_report(const Options& options) {
    return std::make_unique<NcclTestsTable>(options);
}

std::unique_ptr<Report> nccl_tests_json_report(const Options& options) {
    return std::make_unique<NcclTestsJson>(options);
}

}  // namespace comm::perf
