#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/common/job.hpp"
#include "tools/perf/buffer.hpp"
#include "tools/perf/check.hpp"
#include "tools/perf/collectives.hpp"
#include "tools/perf/nccl.hpp"
#include "tools/perf/options.hpp"

namespace comm::perf {

// Times are in microseconds, and bandwidths in 10^9 bytes a second.
struct Measurement {
    double time = 0;
    double algorithm_bandwidth = 0;
    double bus_bandwidth = 0;
    std::optional<uint64_t> wrong;  // elements, over all ranks and checked calls
    double p50 = 0;
    double p99 = 0;
    std::optional<double> nccl_time;
    double cpu_time = 0;       // on this rank, to queue a call
    std::vector<double> each;  // a call's time in each iteration, on its slowest rank; with -P or -I
    std::vector<std::vector<double>> each_by_process;  // the same for each process; on rank 0, with -I and -J
};

// The least time that this share of the calls did not exceed.
[[nodiscard]] double percentile(const std::vector<double>& sorted, size_t percent);

struct Row {
    size_t size = 0;
    size_t count = 0;
    std::string_view type;
    std::string_view operation;
    int root = -1;
    Measurement out_of_place;
    std::optional<Measurement> in_place;
    std::string algorithm;
};

// Times and checks rows. Every rank makes the same calls, and gets the same answers.
class Bench {
public:
    // The calls are made in `group`, which is the job or a part of it, and the figures are over the whole job.
    // `gpu` is null unless the memory is the device's.
    Bench(const tools::Job& job, const tools::Job& group, const Options& options, const tools::Gpu* gpu);

    // What the times are compared with, or nothing.
    [[nodiscard]] std::string rival() const { return nccl_ ? nccl_->name() : ""; }

    // Makes the call once, and with it the links that it needs.
    void rehearse(const Case& row);
    [[nodiscard]] Row measure(const Case& row);

    // Known without the help of the library that is under test.
    [[nodiscard]] bool saw_wrong_result() const { return saw_wrong_result_; }

private:
    enum class Placement : bool { out_of_place, in_place };

    struct Trial {
        const Case& row;
        Placement placement;
        Buffer::Part input;
        Buffer::Part output;
        Call call;
    };

    // Of one call, on this rank.
    struct Times {
        double mean = 0;
        double queueing = 0;
        std::vector<double> each;
    };

    [[nodiscard]] Trial set_up(const Case& row, const Layout& layout, Placement placement) const;
    [[nodiscard]] Measurement measure(const Trial& trial, std::string& algorithm);
    [[nodiscard]] Times time_calls(const Trial& trial, const auto& iteration) const;
    [[nodiscard]] Times time_stream(const auto& iteration) const;
    [[nodiscard]] Times time_graph(const std::function<void()>& iteration) const;
    [[nodiscard]] std::vector<std::vector<double>> gather_by_process(const std::vector<double>& each) const;
    [[nodiscard]] uint64_t check_calls(const Trial& trial);
    void run(const Trial& trial) const { tools::check(options_.collective->call(trial.call)); }
    void run_group(const Trial& trial) const;
    void prepare(const Trial& trial, const Check& check) const;
    void finish() const;

    const tools::Job& job_;
    const tools::Job& group_;
    const Options& options_;
    const tools::Gpu* gpu_;
    Buffer send_;
    Buffer receive_;
    std::optional<Nccl> nccl_;
    uint64_t next_seed_ = 0;  // new data for every check, so that a stale result shows
    bool saw_wrong_result_ = false;
};

}  // namespace comm::perf
