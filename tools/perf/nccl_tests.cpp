#include "tools/perf/nccl_tests.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <internal/nccl_variables.hpp>
#include <map>

#include "tools/common/job.hpp"
#include "tools/common/words.hpp"
#include "tools/perf/collectives.hpp"

namespace comm::perf {
namespace {

// Empty if it is not set.
std::string_view variable(const char* name) {
    const char* const value = std::getenv(name);
    return value != nullptr ? value : "";
}

// In `base`, unless it begins with 0x or, where that is no number in itself, with 0b.
std::optional<int> operand_in(std::string_view text, int base) {
    if (text.starts_with("0x") || (base == 10 && text.starts_with("0b"))) {
        base = text[1] == 'x' ? 16 : 2;
        text.remove_prefix(2);
    }
    unsigned number = 0;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), number, base);
    if (error != std::errc{} || rest != text.end()) return {};
    return static_cast<int>(number & INT_MAX);
}

// In lower case and without spaces. A minus sign stays, and makes it no number.
std::string tidied(std::string_view text) {
    return text.find('-') == std::string_view::npos ? tools::folded(text) : std::string(text);
}

std::function<int(int)> read_split() {
    if (const std::string_view text = variable("NCCL_TESTS_SPLIT_MASK"); !text.empty()) {
        const std::optional<int> mask = operand_in(tidied(text), 16);
        if (!mask)
            throw tools::UsageError(fmt::format("NCCL_TESTS_SPLIT_MASK: '{}' is not a hexadecimal number", text));
        return [bits = *mask](int process) { return process & bits; };
    }
    struct Rule {
        std::string_view word;
        std::string_view sign;
        int least;
        int (*apply)(int, int);
    };
    static constexpr std::array<Rule, 4> rules{{{"and", "&", 0, [](int a, int b) { return a & b; }},
                                                {"or", "|", 0, [](int a, int b) { return a | b; }},
                                                {"mod", "%", 1, [](int a, int b) { return a % b; }},
                                                {"div", "/", 1, [](int a, int b) { return a / b; }}}};
    const std::string_view text = variable("NCCL_TESTS_SPLIT");
    const std::string bare = tidied(text);
    if (bare.empty()) return {};
    for (const Rule& rule : rules) {
        const std::string_view name = bare.starts_with(rule.word) ? rule.word : rule.sign;
        if (!bare.starts_with(name)) continue;
        const int operand = operand_in(bare.substr(name.size()), 10).value_or(-1);
        if (operand >= rule.least)
            return [apply = rule.apply, operand](int process) { return apply(process, operand); };
    }
    throw tools::UsageError(
        fmt::format("NCCL_TESTS_SPLIT: '{}' is not like 'AND 0x7', 'OR 7', 'MOD 8' or 'DIV 8'", text));
}

std::optional<double> read_number(const char* name) {
    if (variable(name).empty()) return {};
    return tools::parse_number(name, variable(name));
}

Traffic read_traffic() {
    if (read_number("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY").value_or(0) != 0) {
        throw tools::UsageError("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY is not supported: there is no summary by rank");
    }
    const std::string path(variable("NCCL_TESTS_ALLTOALLV_MATRIX_FILE"));
    if (path.empty()) return Traffic(read_number("NCCL_TESTS_ALLTOALLV_SPREAD").value_or(1));
    return {path, read_number("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE").value_or(1)};
}

}  // namespace

std::optional<NcclTests> NcclTests::called(std::string_view path) {
    const std::string_view program = path.substr(path.rfind('/') + 1);
    const size_t suffix = program.find("_perf");
    if (suffix == std::string_view::npos) return {};
    const std::string name = tools::folded(program.substr(0, suffix));
    const auto all = collectives();
    const auto found =
        std::ranges::find_if(all, [&](const Collective& each) { return tools::folded(each.name) == name; });
    if (found == all.end()) return {};

    NcclTests tests;
    tests.program = program;
    tests.collective = found->name;
    tests.split = read_split();
    tests.least_bandwidth = read_number("NCCL_TESTS_MIN_BW");
    if (const std::string_view gpu = variable("NCCL_TESTS_DEVICE"); !gpu.empty() && gpu != "-1") {
        tests.first_gpu = tools::parse_integer("NCCL_TESTS_DEVICE", gpu, 0, COMM_MAX_RANKS);
    }
    if (tests.collective == "alltoallv") tests.traffic = read_traffic();
    return tests;
}

void NcclTests::adopt_nccl_variables() {
    const nccl::ConfigurationFiles files;
    for (const std::string& complaint : files.complaints()) fmt::print(stderr, "comm-perf: {}\n", complaint);
    std::map<std::string, std::string> settings;
    for (const std::string& name : nccl::variable_names(files)) {
        if (name.starts_with("NCCL_TESTS_") || name == "NCCL_CONF_FILE") continue;
        const auto* const twin = std::ranges::find(nccl::twins, name, &nccl::Twin::nccl);
        const std::string value = twin != nccl::twins.end() ? nccl::effect_of(*twin, files) : "";
        if (!value.empty()) settings[twin->own] = value;
        variables.push_back(value.empty() ? name + " has no effect"
                                          : fmt::format("{} sets {}={}", name, twin->own, value));
    }
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started
    for (const auto& [name, value] : settings) setenv(name.c_str(), value.c_str(), 1);
}

std::optional<bool> NcclTests::passes(double bus_bandwidth) const {
    if (!least_bandwidth) return {};
    return bus_bandwidth >= 0.9 * *least_bandwidth;
}

}  // namespace comm::perf
