// comm-perf: times a collective over a range of sizes, and checks its results. docs/comm-perf.md is its manual.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "tools/common/job.hpp"
#include "tools/perf/bench.hpp"
#include "tools/perf/options.hpp"
#include "tools/perf/output.hpp"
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

int group_of(const Job& job, const Options& options) {
    return options.nccl_tests ? options.nccl_tests->group_of(job.rank() / options.ranks_per_process()) : 0;
}

std::vector<Rank> describe_ranks(const Job& job, const Options& options, const tools::Gpu* gpu) {
    const std::vector<int> groups = job.gather(group_of(job, options));
    const std::vector<std::string> devices = job.gather_text(gpu != nullptr ? gpu->describe() : "[0000:00:00] no GPU");
    const std::vector<int> pids = job.gather(getpid());
    const std::vector<int> gpus = job.gather(comm_get_device(job.comm()));
    const std::vector<std::string> tiers = job.gather_text(describe_ways(job, comm_get_device_tier));
    std::vector<Rank> ranks;
    for (std::string& transports : job.gather_text(describe_ways(job, comm_get_transport))) {
        const size_t rank = ranks.size();
        ranks.push_back({comm_get_host(job.comm(), static_cast<int>(rank)), pids[rank], std::move(transports),
                         gpus[rank], tiers[rank], groups[rank], devices[rank]});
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
    if (options.collective->hypercube && !std::has_single_bit(static_cast<unsigned>(job.size()))) {
        throw tools::UsageError(fmt::format("hypercube needs a power of two of ranks, not {}", job.size()));
    }
    const Traffic* traffic = nullptr;
    if (options.nccl_tests && options.nccl_tests->traffic) traffic = &*options.nccl_tests->traffic;
    std::vector<Case> cases;
    for (const Type* type : options.types) {
        for (const Operation* operation : options.operations) {
            if (operation != nullptr && !is_defined(*operation, *type)) continue;
            for (int root = first_root; root <= last_root; ++root) {
                cases.push_back({options.min_bytes, type, operation, root, job.rank(), job.size(), traffic});
            }
        }
    }
    return cases;
}

size_t next_size(const Options& options, size_t bytes) {
    return std::max(bytes + 1, options.step_factor > 1 ? bytes * options.step_factor : bytes + options.step_bytes);
}

int measure(const Job& job, const Job& group, const Options& options, const tools::Gpu* gpu) {
    const std::vector<Case> cases = series(group, options);
    Output output = job.rank() == 0 ? Output(options) : Output();
    Bench bench(job, group, options, gpu);

    // A pair settles its transport on first use, so the header waits for the smallest and the largest call.
    for (Case row = cases.front(); const size_t bytes : {options.min_bytes, options.max_bytes}) {
        row.bytes = bytes;
        bench.rehearse(row);
    }
    output.header({describe_ranks(job, options, gpu), job.meeting(), bench.rival()});

    Totals totals;
    double measurements = 0;
    const auto add = [&](const Measurement& measurement) {
        totals.wrong += measurement.wrong.value_or(0);
        totals.mean_bus_bandwidth += (measurement.bus_bandwidth - totals.mean_bus_bandwidth) / ++measurements;
    };
    const auto sweep = [&](Case row) {
        for (; row.bytes <= options.max_bytes; row.bytes = next_size(options, row.bytes)) {
            const Row result = bench.measure(row);
            add(result.out_of_place);
            if (result.in_place) add(*result.in_place);
            output.row(result);
        }
    };
    for (const Case& first : cases) {
        for (int64_t cycle = 0; options.cycles == 0 || cycle < options.cycles; ++cycle) sweep(first);
    }
    // Groups of different sizes have different bandwidths, and the one that is printed counts.
    if (options.nccl_tests) totals.fast_enough = options.nccl_tests->passes(job.gather(totals.mean_bus_bandwidth)[0]);
    output.footer(totals);

    const bool wrong = totals.wrong > 0 || bench.saw_wrong_result();
    if (wrong && job.rank() == 0) fmt::print(stderr, "comm-perf: {} elements were wrong\n", totals.wrong);
    const bool slow = !totals.fast_enough.value_or(true);
    if (slow && job.rank() == 0) fmt::print(stderr, "comm-perf: the bus bandwidth is under 90% of NCCL_TESTS_MIN_BW\n");
    // A launcher may kill rank 0 as soon as another rank fails, so all wait until it has printed.
    tools::check(comm_barrier(job.comm()));
    return wrong || slow ? EXIT_FAILURE : EXIT_SUCCESS;
}

int measure_in_groups(const Job& job, const Options& options, const tools::Gpu* gpu) {
    if (!options.nccl_tests || !options.nccl_tests->split) return measure(job, job, options, gpu);
    comm_t part = nullptr;
    tools::check(comm_split(job.comm(), group_of(job, options), job.rank(), &part, nullptr));
    int status = EXIT_FAILURE;
    tools::run_and_destroy(Job(part, job.meeting()),
                           [&](const Job& group) { status = measure(job, group, options, gpu); });
    return status;
}

int run_rank(const Job& job, const Options& options) {
    if (options.memory != Memory::device) return measure_in_groups(job, options, nullptr);
    tools::GpuChoice choice{.ordinal = {}, .default_stream = options.default_stream};
    if (options.nccl_tests && options.nccl_tests->first_gpu) {
        choice.ordinal = *options.nccl_tests->first_gpu + job.rank() % options.ranks_per_process();
    }
    int status = EXIT_FAILURE;
    tools::run_on_gpus(
        job, [&](const Job& on_gpus, const tools::Gpu& gpu) { status = measure_in_groups(on_gpus, options, &gpu); },
        choice);
    return status;
}

int run_process(const Job& job, Options options) {
    // One driver in the job is enough: a host whose GPUs are broken must fail, and not pass on host memory.
    if (options.device_if_driver && std::ranges::max(job.gather(tools::has_gpu_driver() ? 1 : 0)) == 1) {
        options.memory = Memory::device;
    } else if (options.device_if_driver && job.rank() == 0) {
        fmt::print(stderr, "comm-perf: libcuda.so.1 was not found, so the buffers are in host memory\n");
    }
    if (options.ranks_per_process() == 1) return run_rank(job, options);
    return tools::run_threads("comm-perf", job, options.ranks_per_process(),
                              [&](const Job& all) { return run_rank(all, options); });
}

}  // namespace
}  // namespace comm::perf

int main(int argc, char** argv) {
    using comm::tools::Job;
    return comm::tools::guarded("comm-perf", [&] {
        auto options = comm::perf::parse_options(argc, argv);
        if (!options) return EXIT_SUCCESS;
        if (options->nccl_tests) options->nccl_tests->adopt_nccl_variables();
        return comm::tools::run_job("comm-perf", options->local_ranks,
                                    [&](const Job& job) { return comm::perf::run_process(job, *options); });
    });
}
