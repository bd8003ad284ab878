// The forms of output. Each turns the parts of a run into text, which is printed as the parts come.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tools/perf/bench.hpp"
#include "tools/perf/options.hpp"

namespace comm::perf {

struct Rank {
    std::string host;
    int pid;
    std::string transports;  // such as "shm to 1-3, tcp to 4-7"
    int gpu;                 // or COMM_HOST
    std::string tiers;       // with a GPU, such as "ipc to 1-3, staged to 4-7"
    int group;               // under NCCL_TESTS_SPLIT
    std::string device;      // such as "[0000:3b:00] NVIDIA H100"
};

struct Run {
    std::vector<Rank> ranks;
    std::string_view meeting;
    std::string rival;  // empty without --against
};

struct Totals {
    uint64_t wrong = 0;
    double mean_bus_bandwidth = 0;
    std::optional<bool> fast_enough;  // under NCCL_TESTS_MIN_BW
};

class Report {
public:
    virtual ~Report() = default;

    [[nodiscard]] virtual std::string header(const Run& run) = 0;
    [[nodiscard]] virtual std::string row(const Row& row) = 0;
    [[nodiscard]] virtual std::string footer(const Totals& totals) = 0;
};

[[nodiscard]] std::unique_ptr<Report> table_report(const Options& options);
[[nodiscard]] std::unique_ptr<Report> json_report(const Options& options);
[[nodiscard]] std::unique_ptr<Report> csv_report(const Options& options);
[[nodiscard]] std::unique_ptr<Report> nccl_tests_table_report(const Options& options);
[[nodiscard]] std::unique_ptr<Report> nccl_tests_json_report(const Options& options);

}  // namespace comm::perf
