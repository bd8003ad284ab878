// comm-perf: times a collective over a range of sizes, and checks its results. docs/comm-perf.md is its manual.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <system_error>

#include "tools/common/job.hpp"
#include "tools/perf/bench.hpp"
#include "tools/perf/options.hpp"
#include "tools/perf/report.hpp"

namespace comm::perf {
namespace {

using tools::Job;

// This rank's transports or tiers, as in "shm to 0 2-3, tcp to 4-7".
std::string describe_ways(const Job& job, const char* (*query)(comm_t, int)) {
    const auto way = [&](int peer) { return std::string_view(query(job.comm(), peer)); };
    std::map<std::string_view, std::string> peers;
    for (int first = 0, last = 0; first < job.size(); first = ++last) {
        if (first == job.rank()) continue;
        while (last + 1 < job.size() && way(last + 1) == way(first)) ++last;
        peers[way(first)] += first == last ? fmt::format(" {}", first) : fmt::format(" {}-{}", first, last);
    }
    std::string text;
    for (const auto& [name, ranks] : peers) text += fmt::format("{}{} to{}", text.empty() ? "" : ", ", name, ranks);
    return text.empty() ? "no peers" : text;
}

std::vector<Rank> describe_ranks(const Job& job) {
    const std::vector<int> pids = job.gather(getpid());
    const std::vector<int> gpus = job.gather(comm_get_device(job.comm()));
    const std::vector<std::string> tiers = job.gather_text(describe_ways(job, comm_get_device_tier));
    std::vector<Rank> ranks;
    for (std::string& transports : job.gather_text(describe_ways(job, comm_get_transport))) {
        const size_t rank = ranks.size();
        ranks.push_back({comm_get_host(job.comm(), static_cast<int>(rank)), pids[rank], std::move(transports),
                         gpus[rank], tiers[rank]});
    }
    return ranks;
}

// Every type, operation and root that was asked for, at the first size.
std::vector<Case> series(const Job& job, const Options& options) {
    int first_root = -1;
    int last_root = -1;
    if (options.collective->rooted) {
        first_root = options.root.value_or(0);
        last_root = options.root.value_or(job.size() - 1);
    }
    if (last_root >= job.size()) {
        throw tools::UsageError(fmt::format("--root: there is no rank {} in a job of {}", last_root, job.size()));
    }
    std::vector<Case> cases;
    for (const Type* type : options.types) {
        for (const Operation* operation : options.operations) {
            if (operation != nullptr && !is_defined(operation->op, *type)) continue;
            for (int root = first_root; root <= last_root; ++root) {
                cases.push_back({options.min_bytes, type, operation, root, job.rank(), job.size()});
            }
        }
    }
    return cases;
}

size_t next_size(const Options& options, size_t bytes) {
    return std::max(bytes + 1, options.step_factor > 1 ? bytes * options.step_factor : bytes + options.step_bytes);
}

std::unique_ptr<Report> make_report(const Options& options) {
    if (options.format == Format::json) return json_report(options);
    return options.format == Format::csv ? csv_report(options) : table_report(options);
}

void print(const Job& job, const std::string& text) {
    if (job.rank() != 0) return;
    if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot write the results");
    }
}

int measure(const Job& job, const Options& options, const tools::Gpu* gpu) {
    const std::vector<Case> cases = series(job, options);
    const std::unique_ptr<Report> report = make_report(options);
    Bench bench(job, options, gpu);

    // A pair settles its transport on first use, so the header waits for the smallest and the largest call.
    for (Case row = cases.front(); const size_t bytes : {options.min_bytes, options.max_bytes}) {
        row.bytes = bytes;
        bench.rehearse(row);
    }
    print(job, report->header({describe_ranks(job), job.meeting(), bench.rival()}));

    Totals totals;
    double measurements = 0;
    const auto add = [&](const Measurement& measurement) {
        totals.wrong += measurement.wrong.value_or(0);
        totals.mean_bus_bandwidth += (measurement.bus_bandwidth - totals.mean_bus_bandwidth) / ++measurements;
    };
    for (Case row : cases) {
        for (; row.bytes <= options.max_bytes; row.bytes = next_size(options, row.bytes)) {
            const Row result = bench.measure(row);
            add(result.out_of_place);
            if (result.in_place) add(*result.in_place);
            print(job, report->row(result));
        }
    }
    print(job, report->footer(totals));

    const bool wrong = totals.wrong > 0 || bench.saw_wrong_result();
    if (wrong && job.rank() == 0) fmt::print(stderr, "comm-perf: {} elements were wrong\n", totals.wrong);
    // A launcher may kill rank 0 as soon as another rank fails, so all wait until it has printed.
    tools::check(comm_barrier(job.comm()));
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

int run(const Job& job, const Options& options) {
    if (options.memory != Memory::device) return measure(job, options, nullptr);
    int status = EXIT_FAILURE;
    tools::run_on_gpus(job,
                       [&](const Job& on_gpus, const tools::Gpu& gpu) { status = measure(on_gpus, options, &gpu); });
    return status;
}

}  // namespace
}  // namespace comm::perf

int main(int argc, char** argv) {
    using comm::tools::Job;
    return comm::tools::guarded("comm-perf", [&] {
        const auto options = comm::perf::parse_options(argc, argv);
        if (!options) return EXIT_SUCCESS;
        return comm::tools::run_job("comm-perf", options->local_ranks,
                                    [&](const Job& job) { return comm::perf::run(job, *options); });
    });
}
