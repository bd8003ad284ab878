#include "tools/perf/output.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace comm::perf {
namespace {

std::unique_ptr<Report> make_report(const Options& options) {
    if (options.format == Format::json) return json_report(options);
    if (options.format == Format::csv) return csv_report(options);
    return options.nccl_tests ? nccl_tests_table_report(options) : table_report(options);
}

void put(std::FILE* file, const std::string& text) {
    if (std::fputs(text.c_str(), file) == EOF || std::fflush(file) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot write the results");
    }
}

}  // namespace

Output::Output(const Options& options) {
    destinations_.push_back({File(stdout, [](std::FILE*) {}), make_report(options)});
    if (options.output_file.empty()) return;
    // An earlier run's file is kept: the next is FILE.0, then FILE.1.
    std::string path = options.output_file;
    for (int taken = 0;; path = fmt::format("{}.{}", options.output_file, taken++)) {
        if (File file{std::fopen(path.c_str(), "wxe"), [](std::FILE* opened) { std::fclose(opened); }}) {
            destinations_.push_back({std::move(file), nccl_tests_json_report(options)});
            break;
        }
        if (errno != EEXIST) throw std::system_error(errno, std::generic_category(), "--output_file: " + path);
    }
    put(options.format == Format::table ? stdout : stderr, fmt::format("# Writing JSON output to {}\n", path));
}

void Output::header(const Run& run) {
    for (const auto& [file, report] : destinations_) put(file.get(), report->header(run));
}

void Output::row(const Row& row) {
    for (const auto& [file, report] : destinations_) put(file.get(), report->row(row));
}

void Output::footer(const Totals& totals) {
    for (const auto& [file, report] : destinations_) put(file.get(), report->footer(totals));
}

}  // namespace comm::perf
