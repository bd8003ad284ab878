#include "tools/perf/options.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdio>
#include <set>
#include <string>

#include "tools/common/job.hpp"
#include "tools/common/local_ranks.hpp"
#include "tools/common/words.hpp"
#include "tools/perf/nccl.hpp"

namespace comm::perf {
namespace {

using tools::folded;
using tools::parse_integer;
using tools::parse_size;
using tools::UsageError;

constexpr int most_calls = 100'000'000;

struct MemoryName {
    std::string_view name;
    Memory memory;
};
constexpr std::array<MemoryName, 3> memories{
    {{"host", Memory::host}, {"pool", Memory::pool}, {"device", Memory::device}}};

// The command line as it was typed, with nccl-tests' defaults.
struct Typed {
    std::string collective;
    std::string min_bytes = "32M";
    std::string max_bytes = "32M";
    std::string step_bytes = "1M";
    std::string step_factor = "1";
    std::string iterations = "20";
    std::string warmups = "1";
    std::string checks = "1";
    std::string types = "float";
    std::string operations = "sum";
    std::string root = "0";
    std::string average = "1";
    std::string memory;
    std::string against;
    std::string local_ranks;
    std::string gpus = "1";
    std::string threads = "1";
    std::string aggregated = "1";
    std::string cycles = "1";
    std::string parallel_init = "0";
    std::string blocking = "0";
    std::string default_stream = "0";
    std::string timeout = "0";
    std::string graph_launches = "0";
    std::string cpu_time = "0";
    std::string timestamps = "0";
    std::string output_file;
    std::string registered = "0";
    std::string offset = "0";
    std::string spread = "0";
    std::string skipped = "0";
    std::string cta_policy = "0";
    std::string device_implementation = "0";
    std::string cta_count = "16";
    std::string memory_report = "0";
    bool percentiles = false;
    bool json = false;
    bool csv = false;
};

template <class Table>
std::string names_in(const Table& table) {
    std::string names;
    for (const auto& entry : table) names += fmt::format("{}{}", names.empty() ? "" : ", ", entry.name);
    return names;
}

template <class Table>
const typename Table::value_type* choose(std::string_view option, std::string_view text, const Table& table) {
    for (const auto& entry : table) {
        if (folded(text) == folded(entry.name)) return &entry;
        if constexpr (requires { entry.alias; }) {
            if (folded(text) == folded(entry.alias)) return &entry;
        }
    }
    throw UsageError(fmt::format("{}: '{}' is not one of {}", option, text, names_in(table)));
}

template <class Table>
auto choose_several(std::string_view option, std::string_view list, const Table& table) {
    std::vector<const typename Table::value_type*> chosen;
    if (folded(list) == "all") {
        for (const auto& entry : table) chosen.push_back(&entry);
    } else {
        for (const std::string_view item : tools::split_at_commas(list)) chosen.push_back(choose(option, item, table));
    }
    return chosen;
}

void declare(CLI::App& app, Typed& typed, bool as_nccl_tests) {
    const auto option = [&](const char* names, const char* kind, std::string& value, const std::string& help) {
        return app.add_option(names, value, help)->type_name(kind)->capture_default_str()->take_last();
    };
    if (!as_nccl_tests) app.add_option("collective", typed.collective, names_in(collectives()))->type_name("");
    option("--np", "RANKS", typed.local_ranks, "Start this many ranks here, with no launcher (also -np)");
    option("-b,--minbytes", "SIZE", typed.min_bytes, "First size, such as 8, 4K, 1.5M or 1GiB");
    option("-e,--maxbytes", "SIZE", typed.max_bytes, "Last size");
    option("-i,--stepbytes", "SIZE", typed.step_bytes, "Added to get the next size");
    option("-f,--stepfactor", "N", typed.step_factor, "Above 1: multiplied to get the next size, instead");
    option("-n,--iters", "N", typed.iterations, "Timed calls");
    option("-w,--warmup_iters", "N", typed.warmups, "Calls before the timed ones");
    option("-c,--check", "N", typed.checks, "Checked calls after the timed ones");
    option("-d,--datatype", "LIST", typed.types, "all, or some of " + names_in(types));
    option("-o,--op", "LIST", typed.operations, "all, or some of " + names_in(operations));
    option("-r,--root", "RANK", typed.root, "A rank, or all");
    option("-a,--average", "N", typed.average, "Time shown: 0 rank 0's, 1 the mean, 2 the least, 3 the greatest");
    option("--memory", "KIND", typed.memory,
           fmt::format("host (malloc), pool (comm_mem_alloc) or device (a GPU's); by default {}",
                       as_nccl_tests ? "device, where NVIDIA's driver is installed" : "host"));
    option("--against", "nccl", typed.against, "Time NCCL too, on the same device buffers");
    option("-m,--agg_iters", "N", typed.aggregated, "Calls in each iteration, made as one group");
    option("-N,--run_cycles", "N", typed.cycles, "Times to go through the sizes; 0 for ever");
    option("-z,--blocking", "N", typed.blocking,
           "After each iteration: 1 wait and barrier, 2 wait, 3 wait and untimed barrier");
    option("-G,--cudagraph", "N", typed.graph_launches,
           "Capture the iterations in a CUDA graph, and launch it N times");
    option("-y,--stream_null", "0|1", typed.default_stream, "Use CUDA's default stream");
    option("-R,--local_register", "N", typed.registered, "1 or 2: register the buffers");
    option("-u,--unalign", "N", typed.offset, "Start the buffers this many elements in");
    option("-T,--timeout", "SECONDS", typed.timeout, "Above 0: replaces COMM_TIMEOUT after init");
    option("-J,--output_file", "FILE.json", typed.output_file, "Write nccl-tests' JSON too");
    const char* const group = as_nccl_tests ? "Options" : "Only with nccl-tests' program names";
    option("-g,--ngpus", "N", typed.gpus, "Ranks in each process, times --nthreads")->group(group);
    option("-t,--nthreads", "N", typed.threads, "Ranks in each process, times --ngpus")->group(group);
    option("-C,--report_cputime", "0|1", typed.cpu_time, "Show the time taken to queue a call")->group(group);
    option("-S,--report_timestamps", "0|1", typed.timestamps, "End each row with the time of day")->group(group);
    option("-I,--per_iter_timing", "0|1", typed.spread, "Time each iteration, and show their spread")->group(group);
    option("-K,--per_iter_skip", "N", typed.skipped, "First iterations that -I leaves out")->group(group);
    const char* const inert = "Taken for nccl-tests' scripts, with no effect";
    option("-p,--parallel_init", "0|1", typed.parallel_init, "")->group(inert);
    option("-x,--cta_policy", "N", typed.cta_policy, "Only the default")->group(inert);
    option("-D,--device_implementation", "N", typed.device_implementation, "Only the default")->group(inert);
    option("-V,--device_cta_count", "N", typed.cta_count, "Only the default")->group(inert);
    option("-M,--memory_report", "N", typed.memory_report, "Only the default")->group(inert);
    app.add_flag("-P,--percentiles", typed.percentiles, "Time each call, and add p50 and p99");
    app.add_flag("--json", typed.json, "Print JSON")->excludes(app.add_flag("--csv", typed.csv, "Print CSV"));
    app.set_version_flag("--version", tools::library_version());
}

void read_sizes(const CLI::App& app, const Typed& typed, Options& options) {
    options.min_bytes = parse_size("--minbytes", typed.min_bytes);
    options.max_bytes = parse_size("--maxbytes", typed.max_bytes);
    options.step_bytes = parse_size("--stepbytes", typed.step_bytes);
    options.step_factor = static_cast<size_t>(parse_integer("--stepfactor", typed.step_factor, 0, 65536));
    if (app.count("-b") == 0) options.min_bytes = std::min(options.min_bytes, options.max_bytes);
    if (app.count("-e") == 0) options.max_bytes = std::max(options.min_bytes, options.max_bytes);
    if (options.min_bytes > options.max_bytes) {
        throw UsageError(fmt::format("--minbytes {} is above --maxbytes {}", typed.min_bytes, typed.max_bytes));
    }
    if (options.step_bytes == 0 && options.step_factor <= 1 && options.min_bytes < options.max_bytes) {
        throw UsageError("--stepbytes: a step of 0 never reaches --maxbytes");
    }
    if (!options.collective->moves_data) options.min_bytes = options.max_bytes = 0;
}

void read_arithmetic(const Typed& typed, Options& options) {
    const bool all_types = options.nccl_tests && folded(typed.types) == "all";
    const bool all_operations = folded(typed.operations) == "all";
    options.types = choose_several("--datatype", all_types ? NcclTests::all_types : typed.types, types);
    options.operations = choose_several(
        "--op", all_operations && options.nccl_tests ? NcclTests::all_operations : typed.operations, operations);
    const auto weighted = [](const Operation* operation) { return operation->weighted; };
    if (all_operations && !options.nccl_tests) std::erase_if(options.operations, weighted);
    if (options.collective->name == "reduce_scatterv" && std::ranges::any_of(options.operations, weighted)) {
        throw UsageError("--op mulsum: reduce_scatterv has no weighted form");
    }
    if (!options.collective->moves_data) options.types.resize(1);
    if (!options.collective->reduces) {
        options.operations = {nullptr};
        return;
    }
    for (const Type* type : options.types) {
        if (std::ranges::any_of(options.operations, [&](auto* each) { return is_defined(*each, *type); })) return;
    }
    throw UsageError(fmt::format("--op {} is not defined on --datatype {}", typed.operations, typed.types));
}

bool parse_switch(std::string_view option, std::string_view text) { return parse_integer(option, text, 0, 1) == 1; }

void refuse_what_only_nccl_has(const Typed& typed) {
    const auto only = [](std::string_view option, std::string_view text, std::string_view usual, std::string_view why) {
        if (text != usual)
            throw UsageError(fmt::format("{} {} is not supported, only {}: {}", option, text, usual, why));
    };
    const std::string_view blocks = "libcomm chooses its thread blocks itself";
    if (typed.cta_policy != "-1") only("-x, --cta_policy", typed.cta_policy, "0", blocks);
    only("-V, --device_cta_count", typed.cta_count, "16", blocks);
    only("-D, --device_implementation", typed.device_implementation, "0", "libcomm has no calls for use in kernels");
    // nccl-tests' long name for -M is --memory.
    const std::string& report = typed.memory == "1" ? typed.memory : typed.memory_report;
    only("-M, --memory", report, "0", "there is no report of memory use");
    // Either is right, since the ranks of a process always start together.
    parse_switch("--parallel_init", typed.parallel_init);
}

void read_iterations(const Typed& typed, Options& options) {
    options.aggregated = parse_integer("--agg_iters", typed.aggregated, 1, most_calls);
    options.cycles = parse_integer("--run_cycles", typed.cycles, 0, most_calls);
    options.blocking = static_cast<Blocking>(parse_integer("--blocking", typed.blocking, 0, 3));
    options.timeout = parse_integer("--timeout", typed.timeout, 0, most_calls);
    options.default_stream = parse_switch("--stream_null", typed.default_stream);
    if (options.aggregated > 1 && options.collective->hypercube) {
        throw UsageError("--agg_iters: hypercube's steps follow each other, and cannot be in one group");
    }
}

void read_nccl_tests_only(const Typed& typed, Options& options) {
    options.threads = parse_integer("--nthreads", typed.threads, 1, tools::most_local_ranks);
    options.gpus = parse_integer("--ngpus", typed.gpus, 1, tools::most_local_ranks / options.threads);
    options.cpu_time = parse_switch("--report_cputime", typed.cpu_time);
    options.timestamps = parse_switch("--report_timestamps", typed.timestamps);
    options.spread = parse_switch("--per_iter_timing", typed.spread);
    options.skipped = parse_integer("--per_iter_skip", typed.skipped, 0, most_calls);
    // nccl-tests goes on, so a script may keep its -K for a short run.
    if (options.skipped >= options.iterations) {
        fmt::print(stderr, "comm-perf: --per_iter_skip is ignored, since it would leave no iteration\n");
        options.skipped = 0;
    }
    if (options.nccl_tests) {
        if (typed.json || typed.csv || (!typed.percentiles && typed.against.empty())) return;
        throw UsageError("--percentiles and --against have no columns in nccl-tests' table; add --json or --csv");
    }
    if (options.ranks_per_process() > 1) {
        throw UsageError("--ngpus and --nthreads must be 1: each rank is a process, started by -np or a launcher");
    }
    if (options.cpu_time || options.timestamps || options.spread) {
        throw UsageError(
            "--report_cputime, --report_timestamps and --per_iter_timing change nccl-tests' table, which only "
            "all_reduce_perf and the like print");
    }
}

void read_graphs(const Typed& typed, Options& options) {
    options.graph_launches = parse_integer("--cudagraph", typed.graph_launches, 0, most_calls);
    if (options.graph_launches == 0) return;
    // nccl-tests goes on without these two, so a script may have them.
    if (options.spread || options.blocking == Blocking::wait_and_untimed_barrier) {
        fmt::print(stderr, "comm-perf: --per_iter_timing and --blocking 3 are ignored with --cudagraph\n");
        options.spread = false;
        if (options.blocking == Blocking::wait_and_untimed_barrier) options.blocking = Blocking::none;
    }
    if (options.blocking != Blocking::none || options.percentiles || !options.collective->moves_data) {
        throw UsageError("--cudagraph: a graph cannot hold the waits of --blocking, --percentiles or a barrier");
    }
    if (options.default_stream) throw UsageError("--cudagraph: CUDA cannot capture the stream of --stream_null");
}

void read_memory(const CLI::App& app, const Typed& typed, Options& options) {
    const bool named = app.count("--memory") > 0 && typed.memory != "0";
    if (named) options.memory = choose("--memory", typed.memory, memories)->memory;
    options.device_if_driver = !named && options.nccl_tests;
    // The pool's memory is registered already.
    options.registered =
        parse_integer("--local_register", typed.registered, 0, 2) > 0 && options.memory != Memory::pool;
    options.offset = static_cast<size_t>(parse_integer("--unalign", typed.offset, 0, most_calls));
    const auto need_device = [&](std::string_view flag, std::string_view why) {
        if (named && options.memory != Memory::device) {
            throw UsageError(fmt::format("{} needs --memory device, since {} takes no other", flag, why));
        }
        options.memory = Memory::device;
        options.device_if_driver = false;
    };
    if (options.graph_launches > 0) need_device("--cudagraph", "a graph");
    if (app.count("--against") == 0) return;
    if (folded(typed.against) != "nccl") throw UsageError(fmt::format("--against: '{}' is not nccl", typed.against));
    need_device("--against nccl", "NCCL");
    if (!Nccl::has(*options.collective)) {
        throw UsageError(fmt::format("--against: NCCL has no {}", options.collective->name));
    }
    if (options.aggregated > 1) throw UsageError("--against nccl times single calls, so --agg_iters must be 1");
    options.against_nccl = true;
}

void interpret(const CLI::App& app, const Typed& typed, Options& options) {
    if (typed.collective.empty()) throw UsageError(fmt::format("name a collective: {}", names_in(collectives())));
    refuse_what_only_nccl_has(typed);
    options.collective = choose("the collective", typed.collective, collectives());
    read_sizes(app, typed, options);
    read_arithmetic(typed, options);
    options.iterations = parse_integer("--iters", typed.iterations, 1, most_calls);
    options.warmups = parse_integer("--warmup_iters", typed.warmups, 0, most_calls);
    options.checks = parse_integer("--check", typed.checks, 0, most_calls);
    if (folded(typed.root) != "all" && typed.root != "-1")
        options.root = parse_integer("--root", typed.root, 0, COMM_MAX_RANKS - 1);
    options.average = static_cast<Average>(parse_integer("--average", typed.average, 0, 3));
    options.percentiles = typed.percentiles;
    read_iterations(typed, options);
    read_nccl_tests_only(typed, options);
    read_graphs(typed, options);
    read_memory(app, typed, options);
    options.output_file = typed.output_file;
    if (app.count("-J") > 0 && !tools::lowered(typed.output_file).ends_with(".json")) {
        throw UsageError(fmt::format("--output_file: '{}' does not end in .json", typed.output_file));
    }
    if (typed.json) options.format = Format::json;
    if (typed.csv) options.format = Format::csv;
    if (app.count("--np") > 0) {
        options.local_ranks = parse_integer("-np", typed.local_ranks, 1, tools::most_local_ranks);
    }
}

// getopt takes the start of a long flag for the whole, and so scripts for nccl-tests may have that.
std::string spelled_out(const CLI::App& app, const std::string& argument) {
    if (!argument.starts_with("--")) return argument;
    const std::string start = argument.substr(2, argument.find('=') - 2);
    const std::set<std::string> only_here{"against", "csv", "json", "memory_report", "np", "percentiles", "version"};
    std::vector<std::string> names;
    for (const CLI::Option* option : app.get_options()) {
        for (const std::string& name : option->get_lnames()) {
            if (name == start) return argument;
            if (name.starts_with(start) && !only_here.contains(name)) names.push_back(name);
        }
    }
    return names.size() == 1 ? "--" + names.front() + argument.substr(2 + start.size()) : argument;
}

}  // namespace

std::optional<Options> parse_options(int argc, const char* const* argv) {
    Options options;
    options.command.assign(argv, argv + argc);
    if (argc > 0) options.nccl_tests = NcclTests::called(argv[0]);
    const std::optional<NcclTests>& nccl_tests = options.nccl_tests;
    CLI::App app("Times a collective and checks its results, alone or under mpirun, srun or torchrun.",
                 nccl_tests ? nccl_tests->program : "comm-perf");
    app.footer(
        fmt::format("Example: {} -np 4 -b 8 -e 64M -f 2", nccl_tests ? nccl_tests->program : "comm-perf allreduce"));
    Typed typed;
    if (nccl_tests) typed.collective = nccl_tests->collective;
    declare(app, typed, nccl_tests.has_value());

    // CLI11 takes the arguments backwards, and would read mpirun's -np as -n p.
    std::vector<std::string> arguments;
    for (int index = argc - 1; index > 0; --index) {
        const std::string_view argument = argv[index];
        if (!argument.starts_with("-np")) {
            arguments.push_back(nccl_tests ? spelled_out(app, argv[index]) : argv[index]);
        } else {
            const bool joined = argument.size() > 3 && argument[3] != '=';
            arguments.push_back(fmt::format("--np{}{}", joined ? "=" : "", argument.substr(3)));
        }
    }
    try {
        app.parse(arguments);
    } catch (const CLI::Success& request) {
        app.exit(request);
        return {};
    } catch (const CLI::ParseError& error) {
        throw UsageError(fmt::format("{} (see --help)", error.what()));
    }
    interpret(app, typed, options);
    return options;
}

std::string_view name_of(Memory memory) { return std::ranges::find(memories, memory, &MemoryName::memory)->name; }

}  // namespace comm::perf
