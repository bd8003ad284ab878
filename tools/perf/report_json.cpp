// One JSON object, written piece by piece so that each row appears as it finishes.
#include <fmt/core.h>

#include <utility>

#include "tools/common/json.hpp"
#include "tools/perf/report.hpp"

namespace comm::perf {
namespace {

using tools::Json;
using tools::text_of;

class JsonReport final : public Report {
public:
    explicit JsonReport(const Options& options) : options_(options) {}

    std::string header(const Run& run) override {
        Json json{{"collective", options_.collective->name},
                  {"version", tools::library_version()},
                  {"init", run.meeting},
                  {"memory", name_of(options_.memory)},
                  {"warmup_iters", options_.warmups},
                  {"iters", options_.iterations},
                  {"check", options_.checks}};
        if (options_.against_nccl) json["against"] = run.rival;
        for (int index = 0; const Rank& rank : run.ranks) {
            Json entry{{"rank", index++}, {"host", rank.host}, {"pid", rank.pid}, {"transports", rank.transports}};
            if (rank.gpu != COMM_HOST) entry.update({{"gpu", rank.gpu}, {"tiers", rank.tiers}});
            json["ranks"].push_back(entry);
        }
        return fmt::format("{{\"run\":{},\n\"rows\":[\n", text_of(json));
    }

    std::string row(const Row& row) override {
        const Json json{{"size", row.size},
                        {"count", row.count},
                        {"type", row.type},
                        {"redop", row.operation},
                        {"root", row.root},
                        {"algorithm", row.algorithm},
                        {"out_of_place", figures(row.out_of_place)},
                        {"in_place", figures(row.in_place)}};
        // The comma leads, since launchers pass on only whole lines.
        return fmt::format("{}{}\n", std::exchange(separator_, ','), text_of(json));
    }

    std::string footer(const Totals& totals) override {
        const bool checked = options_.checks > 0 && options_.collective->moves_data;
        return fmt::format("],\n\"wrong\":{},\"avg_busbw_gbs\":{}}}\n", text_of(checked ? Json(totals.wrong) : Json()),
                           text_of(totals.mean_bus_bandwidth));
    }

private:
    [[nodiscard]] Json figures(const std::optional<Measurement>& m) const {
        if (!m) return nullptr;
        Json json{{"time_us", m->time},
                  {"algbw_gbs", m->algorithm_bandwidth},
                  {"busbw_gbs", m->bus_bandwidth},
                  {"wrong", m->wrong ? Json(*m->wrong) : Json()}};
        if (options_.percentiles) {
            json["p50_us"] = m->p50;
            json["p99_us"] = m->p99;
        }
        if (options_.against_nccl) json["nccl_us"] = m->nccl_time ? Json(*m->nccl_time) : Json();
        return json;
    }

    const Options& options_;
    char separator_ = ' ';
};

}  // namespace

std::unique_ptr<Report> json_report(const Options& options) { return std::make_unique<JsonReport>(options); }

}  // namespace comm::perf
