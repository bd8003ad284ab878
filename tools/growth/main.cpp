// comm-growth: runs each growth pattern at one and ten times its usual size, and reports time and memory.
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <memory>
#include <optional>
#include <system_error>

#include "tools/common/job.hpp"
#include "tools/common/local_ranks.hpp"
#include "tools/common/words.hpp"
#include "tools/growth/patterns.hpp"

namespace comm::tools {
namespace {

constexpr std::string_view tool = "comm-growth";
constexpr int factor = 10;
constexpr int most_items = COMM_MAX_GROUP_CALLS / factor;

struct Options {
    std::vector<Pattern> patterns;
    std::optional<int> items;
    int rounds = 5;
    int limit = 20;
};

struct Cost {
    double milliseconds;
    double mebibytes;
};

double processor_milliseconds() { return 1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

double status_mebibytes(std::string_view field) {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(field)) return std::stod(line.substr(field.size())) / 1024;
    }
    throw std::runtime_error(fmt::format("/proc/self/status has no {}", field));
}

Cost be_rank(int rank, const comm_unique_id_t& id, const Pattern& pattern, const char* transport, int items) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.transports = transport;
    comm_t comm = nullptr;
    check(comm_init_rank(&comm, 2, &id, rank, &config));
    pattern.run(comm, 1);  // which makes the links and threads
    check(comm_barrier(comm));
    const Cost before{processor_milliseconds(), status_mebibytes("VmRSS:")};
    pattern.run(comm, items);
    const Cost cost{processor_milliseconds() - before.milliseconds, status_mebibytes("VmHWM:") - before.mebibytes};
    check(comm_barrier(comm));
    check(comm_destroy(comm));
    return cost;
}

// The time of two new ranks together, and the most memory that either took.
Cost measure(const Pattern& pattern, const char* transport, int items) {
    using Costs = std::array<Cost, 2>;
    void* const page = mmap(nullptr, sizeof(Costs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "cannot share memory");
    const auto unmap = [](Costs* mapped) { munmap(mapped, sizeof(Costs)); };
    const std::unique_ptr<Costs, decltype(unmap)> costs(new (page) Costs{}, unmap);

    std::fflush(stdout);
    const int status = run_local_ranks(tool, 2, [&](int rank, const comm_unique_id_t& id) {
        costs->at(static_cast<size_t>(rank)) = be_rank(rank, id, pattern, transport, items);
        return 0;
    });
    if (status != 0) throw std::runtime_error(fmt::format("'{}' failed with {} items", pattern.name, items));
    return {costs->front().milliseconds + costs->back().milliseconds,
            std::max(costs->front().mebibytes, costs->back().mebibytes)};
}

// The median time, and the most memory.
Cost summary(std::vector<Cost> rounds) {
    std::ranges::sort(rounds, {}, &Cost::milliseconds);
    return {rounds[rounds.size() / 2].milliseconds, std::ranges::max(rounds, {}, &Cost::mebibytes).mebibytes};
}

// Prints a row, and says whether it is within the limit. The sizes take turns, since a machine's speed drifts.
bool compare(const Pattern& pattern, const char* transport, const Options& options) {
    const int items = options.items.value_or(pattern.usual_items);
    std::vector<Cost> small_rounds;
    std::vector<Cost> large_rounds;
    for (int round = 0; round < options.rounds; ++round) {
        small_rounds.push_back(measure(pattern, transport, items));
        large_rounds.push_back(measure(pattern, transport, factor * items));
    }
    const Cost small = summary(small_rounds);
    const Cost large = summary(large_rounds);
    const double ratio = large.milliseconds / std::max(small.milliseconds, 1e-3);
    const bool within = ratio <= options.limit;
    fmt::print("{:<21}{:<10}{:>7}{:>10.1f}{:>10.1f}{:>7.1f}{:>9.1f}{:>9.1f}{}\n", pattern.name,
               pattern.communicates ? transport : "-", items, small.milliseconds, large.milliseconds, ratio,
               small.mebibytes, large.mebibytes, within ? "" : "  over");
    return within;
}

std::string usage() {
    const Options defaults;
    std::string text = fmt::format(
        "usage: comm-growth [--items=N] [--rounds=N] [--limit=RATIO] [PATTERN...]\n"
        "  --items   the smaller size, 1 to {}; by default each pattern has its own\n"
        "  --rounds  the runs of which the median is taken; the default is {}\n"
        "  --limit   how many times as long the larger size may take; the default is {}\n"
        "The patterns, of which the default is all:",
        most_items, defaults.rounds, defaults.limit);
    for (const Pattern& pattern : growth_patterns()) text += fmt::format("\n  {:<21}{}", pattern.name, pattern.meaning);
    return text;
}

Options parse(std::span<const std::string_view> arguments) {
    Options options;
    const std::span<const Pattern> patterns = growth_patterns();
    const auto folded_name = [](const Pattern& pattern) { return folded(pattern.name); };
    for (size_t at = 0; at < arguments.size(); ++at) {
        const std::string_view argument = arguments[at];
        const std::string_view name = argument.substr(0, argument.find('='));
        const auto number = [&](int least, int most) {
            if (name != argument) return parse_integer(name, argument.substr(name.size() + 1), least, most);
            return parse_integer(name, ++at < arguments.size() ? arguments[at] : "", least, most);
        };
        if (name == "--items") {
            options.items = number(1, most_items);
        } else if (name == "--rounds") {
            options.rounds = number(1, 1000);
        } else if (name == "--limit") {
            options.limit = number(0, 1'000'000);
        } else if (const auto found = std::ranges::find(patterns, folded(argument), folded_name);
                   found != patterns.end()) {
            options.patterns.push_back(*found);
        } else {
            throw UsageError(fmt::format("cannot take '{}'\n{}", argument, usage()));
        }
    }
    if (options.patterns.empty()) options.patterns.assign(patterns.begin(), patterns.end());
    return options;
}

int run(const std::vector<std::string_view>& arguments) {
    if (std::ranges::any_of(arguments, [](std::string_view one) { return one == "-h" || one == "--help"; })) {
        fmt::print("{}\n", usage());
        return 0;
    }
    const Options options = parse(arguments);
    fmt::print("Processor time of two ranks together, and one rank's peak memory. The limit on the ratio is {}.\n",
               options.limit);
    fmt::print("{:<21}{:<10}{:>7}{:>10}{:>10}{:>7}{:>9}{:>9}\n", "pattern", "transport", "items", "ms", "ms,10x",
               "ratio", "MiB", "MiB,10x");
    bool within = true;
    for (const Pattern& pattern : options.patterns) {
        within &= compare(pattern, "shm", options);
        if (pattern.communicates) within &= compare(pattern, "tcp", options);
    }
    return within ? 0 : 1;
}

}  // namespace
}  // namespace comm::tools

int main(int argc, char** argv) {
    return comm::tools::guarded(comm::tools::tool, [&] { return comm::tools::run({argv + 1, argv + argc}); });
}
