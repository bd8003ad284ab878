// comm-top: shows this user's running jobs from any of their hosts, and whom their ranks wait for.
#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <future>
#include <span>
#include <thread>

#include "tools/common/job.hpp"
#include "tools/top/survey.hpp"
#include "tools/top/terminal.hpp"
#include "tools/top/trace.hpp"

namespace comm::top {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view usage =
    R"(Shows every rank of this user's running libcomm jobs, from any of their hosts, and which rank the others wait for.

Usage: comm-top [--once | --json | --prometheus]
       comm-top [--json] --trace FILE...

In a terminal it refreshes every second, until q is pressed. Otherwise it watches for a second, and prints once.

  --once           Print once, even in a terminal
  --json           Print once, as JSON
  --prometheus     Print once, as metrics in Prometheus's text format
  --trace FILE...  Sum up timelines that COMM_TRACE has written
  --help, --version
)";

constexpr auto interval = 1s;
// In a terminal, rates and shares span so many intervals.
constexpr size_t intervals_shown = 5;

struct Options {
    std::string_view format;  // its option, if one is given
    std::optional<std::vector<std::string>> traces;
};

void write_out(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

// None if there is nothing more to do.
std::optional<Options> parse_options(std::span<char* const> arguments) {
    Options options;
    for (const std::string_view word : arguments) {
        if (word == "-h" || word == "--help" || word == "--version") {
            write_out(word == "--version" ? tools::library_version() + '\n' : std::string(usage));
            return {};
        }
        if (word == "--once" || word == "--json" || word == "--prometheus") {
            if (options.format.empty() || options.format == "--once") options.format = word;
            if (word != "--once" && word != options.format)
                throw tools::UsageError("give either --json or --prometheus");
        } else if (word == "--trace" || word.starts_with("--trace=")) {
            if (!options.traces) options.traces.emplace();
            if (word != "--trace") options.traces->emplace_back(word.substr(word.find('=') + 1));
        } else if (options.traces && !word.starts_with("--")) {
            options.traces->emplace_back(word);
        } else {
            throw tools::UsageError(fmt::format("'{}' is not an option (see --help)", word));
        }
    }
    if (options.traces && options.traces->empty()) throw tools::UsageError("--trace needs at least one file");
    if (options.traces && options.format == "--prometheus") throw tools::UsageError("--trace gives no metrics");
    return options;
}

void print_once(std::string_view format) {
    const auto start = std::chrono::steady_clock::now();
    const std::vector<JobSample> before = survey_jobs();
    if (!before.empty()) std::this_thread::sleep_until(start + interval);
    const std::vector<JobView> jobs = view_of(before, survey_jobs());
    if (format == "--json") return write_out(json_of(jobs));
    if (format == "--prometheus") return write_out(metrics_of(jobs));
    for (const Line& line : table_of(jobs)) write_out(line.text + '\n');
}

// A survey has a thread of its own, so that keys work while it waits for a frozen rank.
void refresh_until_quit() {
    std::future<std::vector<JobSample>> survey;  // outlives the terminal, which is then given back at once
    Terminal terminal;
    std::deque<std::vector<JobSample>> earlier(1);
    for (auto due = std::chrono::steady_clock::now(); terminal.attend(50ms);) {
        if (const auto now = std::chrono::steady_clock::now(); !survey.valid() && now >= due) {
            survey = std::async(std::launch::async, survey_jobs);
            due = now + interval;
        }
        if (!survey.valid() || survey.wait_for(0s) != std::future_status::ready) continue;
        std::vector<JobSample> jobs = survey.get();
        terminal.show(table_of(view_of(earlier.front(), jobs)));
        if (earlier.size() == intervals_shown || earlier.front().size() != jobs.size()) earlier.pop_front();
        earlier.push_back(std::move(jobs));
    }
}

int run(const Options& options) {
    if (options.traces) return tools::summarize_traces(*options.traces, options.format == "--json");
    const char* const terminal = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): there is one thread yet
    const bool has_screen = isatty(STDOUT_FILENO) != 0 && (terminal == nullptr || terminal != std::string_view("dumb"));
    options.format.empty() && has_screen ? refresh_until_quit() : print_once(options.format);
    return EXIT_SUCCESS;
}

}  // namespace
}  // namespace comm::top

int main(int argc, char** argv) {
    return comm::tools::guarded("comm-top", [&] {
        const auto options = comm::top::parse_options({argv + 1, argv + argc});
        return options ? comm::top::run(*options) : EXIT_SUCCESS;
    });
}
