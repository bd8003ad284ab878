// The columns of nccl-tests, in its order, and then the algorithm. Every line but a row begins with '#'.
#include <fmt/core.h>

#include "tools/perf/report.hpp"

namespace comm::perf {
namespace {

class TableReport final : public Report {
public:
    explicit TableReport(const Options& options) : options_(options) {}

    std::string header(const Run& run) override {
        const std::vector<Rank>& ranks = run.ranks;
        std::string text = fmt::format("# comm-perf {}: libcomm {}, {} rank{} by {}, {} memory\n",
                                       options_.collective->name, tools::library_version(), ranks.size(),
                                       ranks.size() == 1 ? "" : "s", run.meeting, name_of(options_.memory));
        if (options_.against_nccl) text += fmt::format("# against {}; ratio is its time over libcomm's\n", run.rival);
        text += fmt::format("# calls for each figure: {} to warm up, {} timed, {} checked\n#\n", options_.warmups,
                            options_.iterations, options_.checks);
        for (int index = 0; const Rank& rank : ranks) {
            text +=
                fmt::format("#  rank {:>3}  pid {:>7}  on {}  {}{}\n", index++, rank.pid, rank.host, rank.transports,
                            rank.gpu == COMM_HOST ? "" : fmt::format("; GPU {}: {}", rank.gpu, rank.tiers));
        }
        const std::string names = group("time", "algbw", "busbw", "#wrong", "p50", "p99") + rival("nccl", "ratio");
        const std::string units = group("(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)") + rival("(us)", "");
        text += fmt::format("#\n#{0}{1:^{3}}{2:>{4}}\n", lead("", "", "", "", ""), "out-of-place", "in-place",
                            names.size(), names.size() / 2 + 4);
        text += fmt::format("#{0}{1}{1}  algorithm\n", lead("size", "count", "type", "redop", "root"), names);
        return text + fmt::format("#{0}{1}{1}\n", lead("(B)", "(elements)", "", "", ""), units);
    }

    std::string row(const Row& row) override {
        return fmt::format(" {}{}{}  {}\n", lead(row.size, row.count, row.type, row.operation, row.root),
                           figures(row.out_of_place), figures(row.in_place), row.algorithm);
    }

    std::string footer(const Totals& totals) override {
        std::string verdict = fmt::format("{} {}", totals.wrong, totals.wrong == 0 ? "OK" : "FAILED");
        if (options_.checks == 0 || !options_.collective->moves_data) verdict = "not checked";
        return fmt::format("# Out of bounds values : {}\n# Avg bus bandwidth    : {:g}\n", verdict,
                           totals.mean_bus_bandwidth);
    }

private:
    static std::string lead(const auto&... cells) { return fmt::format("{:>11} {:>11} {:>8} {:>5} {:>4}", cells...); }

    [[nodiscard]] std::string group(std::string_view time, std::string_view algorithm_bandwidth,
                                    std::string_view bus_bandwidth, std::string_view wrong, std::string_view p50,
                                    std::string_view p99) const {
        return fmt::format(" {:>10} {:>7} {:>7} {:>6}", time, algorithm_bandwidth, bus_bandwidth, wrong) +
               (options_.percentiles ? fmt::format(" {:>10} {:>10}", p50, p99) : "");
    }

    [[nodiscard]] std::string rival(std::string_view time, std::string_view ratio) const {
        return options_.against_nccl ? fmt::format(" {:>10} {:>6}", time, ratio) : "";
    }

    [[nodiscard]] std::string figures(const std::optional<Measurement>& m) const {
        if (!m) return group("N/A", "N/A", "N/A", "N/A", "N/A", "N/A") + rival("N/A", "N/A");
        const auto fixed = [](double value) { return fmt::format("{:.2f}", value); };
        return group(fixed(m->time), fixed(m->algorithm_bandwidth), fixed(m->bus_bandwidth),
                     m->wrong ? std::to_string(*m->wrong) : "N/A", fixed(m->p50), fixed(m->p99)) +
               (m->nccl_time ? rival(fixed(*m->nccl_time), fixed(*m->nccl_time / m->time)) : rival("N/A", "N/A"));
    }

    const Options& options_;
};

}  // namespace

std::unique_ptr<Report> table_report(const Options& options) { return std::make_unique<TableReport>(options); }

}  // namespace comm::perf
