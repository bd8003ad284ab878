// One line for each row and placement. Every text is a name from a fixed table, so none needs quotes.
#include <fmt/core.h>

#include "tools/perf/report.hpp"

namespace comm::perf {
namespace {

class CsvReport final : public Report {
public:
    explicit CsvReport(const Options& options) : options_(options) {}

    std::string header(const Run& run) override {
        ranks_ = run.ranks.size();
        return fmt::format(
            "collective,ranks,memory,size,count,type,redop,root,algorithm,placement,time_us,algbw_gbs,busbw_gbs,wrong{}"
            "{}\n",
            options_.percentiles ? ",p50_us,p99_us" : "", options_.against_nccl ? ",nccl_us" : "");
    }

    std::string row(const Row& row) override {
        return line(row, "out_of_place", row.out_of_place) + (row.in_place ? line(row, "in_place", *row.in_place) : "");
    }

    std::string footer(const Totals& /*totals*/) override { return ""; }

private:
    [[nodiscard]] std::string line(const Row& row, std::string_view placement, const Measurement& m) const {
        std::string nccl = options_.against_nccl ? "," : "";
        if (m.nccl_time) nccl += fmt::format("{:g}", *m.nccl_time);
        return fmt::format("{},{},{},{},{},{},{},{},{},{},{:g},{:g},{:g},{}{}{}\n", options_.collective->name, ranks_,
                           name_of(options_.memory), row.size, row.count, row.type, row.operation, row.root,
                           row.algorithm, placement, m.time, m.algorithm_bandwidth, m.bus_bandwidth,
                           m.wrong ? std::to_string(*m.wrong) : "",
                           options_.percentiles ? fmt::format(",{:g},{:g}", m.p50, m.p99) : "", nccl);
    }

    const Options& options_;
    size_t ranks_ = 0;
};

}  // namespace

std::unique_ptr<Report> csv_report(const Options& options) { return std::make_unique<CsvReport>(options); }

}  // namespace comm::perf
