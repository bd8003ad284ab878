#include "tools/perf/options.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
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
    std::string memory = "host";
    std::string against;
    std::string local_ranks;
    std::string gpus = "1";
    std::string threads = "1";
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

void declare(CLI::App& app, Typed& typed) {
    const auto option = [&](const char* names, const char* kind, std::string& value, const std::string& help) {
        return app.add_option(names, value, help)->type_name(kind)->capture_default_str()->take_last();
    };
    app.add_option("collective", typed.collective, names_in(collectives()))->type_name("");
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
    option("--memory", "KIND", typed.memory, "host (malloc), pool (comm_mem_alloc) or device (a GPU's)");
    option("--against", "nccl", typed.against, "Time NCCL too, on the same device buffers");
    // Most command lines written for nccl-tests have these.
    option("-g,--ngpus", "1", typed.gpus, "")->group("");
    option("-t,--nthreads", "1", typed.threads, "")->group("");
    app.add_flag("-P,--percentiles", typed.percentiles, "Time each call, and add p50 and p99");
    app.add_flag("--json", typed.json, "Print JSON")->excludes(app.add_flag("--csv", typed.csv, "Print CSV"));
    app.set_version_flag("--version", tools::library_version());
}

void read_sizes(const CLI::App& app, const Typed& typed, Options& options) {
    options.min_bytes = parse_size("--minbytes", typed.min_bytes);
    options.max_bytes = parse_size("--maxbytes", typed.max_bytes);
    options.step_bytes = parse_size("--stepbytes", typed.step_bytes);
    options.step_factor = static_cast<size_t>(parse_integer("--stepfactor", typed.step_factor, 1, 65536));
    if (app.count("-b") == 0) options.min_bytes = std::min(options.min_bytes, options.max_bytes);
    if (app.count("-e") == 0) options.max_bytes = std::max(options.min_bytes, options.max_bytes);
    if (options.min_bytes > options.max_bytes) {
        throw UsageError(fmt::format("--minbytes {} is above --maxbytes {}", typed.min_bytes, typed.max_bytes));
    }
    if (options.step_bytes == 0 && options.step_factor == 1 && options.min_bytes < options.max_bytes) {
        throw UsageError("--stepbytes: a step of 0 never reaches --maxbytes");
    }
    if (!options.collective->moves_data) options.min_bytes = options.max_bytes = 0;
}

void read_arithmetic(const Typed& typed, Options& options) {
    options.types = choose_several("--datatype", typed.types, types);
    options.operations = choose_several("--op", typed.operations, operations);
    if (!options.collective->moves_data) options.types.resize(1);
    if (!options.collective->reduces) {
        options.operations = {nullptr};
        return;
    }
    for (const Type* type : options.types) {
        if (std::ranges::any_of(options.operations, [&](auto* each) { return is_defined(each->op, *type); })) return;
    }
    throw UsageError(fmt::format("--op {} is not defined on --datatype {}", typed.operations, typed.types));
}

void read_memory(const CLI::App& app, const Typed& typed, Options& options) {
    options.memory = choose("--memory", typed.memory, memories)->memory;
    if (app.count("--against") == 0) return;
    if (folded(typed.against) != "nccl") throw UsageError(fmt::format("--against: '{}' is not nccl", typed.against));
    if (app.count("--memory") > 0 && options.memory != Memory::device) {
        throw UsageError("--against nccl needs --memory device, since NCCL takes no other");
    }
    if (!Nccl::has(*options.collective)) {
        throw UsageError(fmt::format("--against: NCCL has no {}", options.collective->name));
    }
    options.memory = Memory::device;
    options.against_nccl = true;
}

Options interpret(const CLI::App& app, const Typed& typed) {
    if (typed.collective.empty()) throw UsageError(fmt::format("name a collective: {}", names_in(collectives())));
    if (typed.gpus != "1" || typed.threads != "1") {
        throw UsageError("--ngpus and --nthreads must be 1: each rank is a process, started by -np or a launcher");
    }
    Options options;
    options.collective = choose("the collective", typed.collective, collectives());
    read_sizes(app, typed, options);
    read_arithmetic(typed, options);
    options.iterations = parse_integer("--iters", typed.iterations, 1, most_calls);
    options.warmups = parse_integer("--warmup_iters", typed.warmups, 0, most_calls);
    options.checks = parse_integer("--check", typed.checks, 0, most_calls);
    if (folded(typed.root) != "all") options.root = parse_integer("--root", typed.root, 0, COMM_MAX_RANKS - 1);
    options.average = static_cast<Average>(parse_integer("--average", typed.average, 0, 3));
    read_memory(app, typed, options);
    options.percentiles = typed.percentiles;
    if (typed.json) options.format = Format::json;
    if (typed.csv) options.format = Format::csv;
    if (app.count("--np") > 0) {
        options.local_ranks = parse_integer("-np", typed.local_ranks, 1, tools::most_local_ranks);
    }
    return options;
}

}  // namespace

std::optional<Options> parse_options(int argc, const char* const* argv) {
    CLI::App app("Times a collective and checks its results, alone or under mpirun, srun or torchrun.", "comm-perf");
    app.footer("Example: comm-perf allreduce -np 4 -b 8 -e 64M -f 2");
    Typed typed;
    declare(app, typed);

    // CLI11 takes the arguments backwards, and would read mpirun's -np as -n p.
    std::vector<std::string> arguments;
    for (int index = argc - 1; index > 0; --index) {
        const std::string_view argument = argv[index];
        if (!argument.starts_with("-np")) {
            arguments.emplace_back(argument);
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
    return interpret(app, typed);
}

std::string_view name_of(Memory memory) { return std::ranges::find(memories, memory, &MemoryName::memory)->name; }

}  // namespace comm::perf
