// comm-doctor: examines a host, and the links of a job. docs/diagnosis.md is its manual.
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <span>
#include <system_error>

#include "tools/common/local_ranks.hpp"
#include "tools/common/words.hpp"
#include "tools/doctor/files.hpp"
#include "tools/doctor/host.hpp"
#include "tools/doctor/json.hpp"
#include "tools/doctor/links.hpp"

namespace comm::doctor {
namespace {

using tools::Job;

constexpr const char* help = R"(Usage: comm-doctor [-np RANKS] [--json]

Lists this host's interfaces, RDMA ports, limits, settings and GPUs, with a cure beside each problem.
Under mpirun, srun or torchrun it examines every host, measures the links between ranks, and points at slow ones.
The exit status is 1 if it finds a problem.

  -np RANKS   Start this many ranks here, with no launcher
  --json      Print one JSON object
  --version   Print the library's version
)";

// Tells the parent of -np's ranks that there is a report, which a rank that has failed leaves to it.
constexpr int problems_reported = 3;

void print(const std::string& text) {
    if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot write the report");
    }
}

struct Options {
    int local_ranks = 0;
    bool json = false;
    std::vector<std::string> environment;  // as it was given
};

// Nothing, if the command line only asked a question.
std::optional<Options> parse_options(std::span<char* const> arguments) {
    Options options;
    for (char** entry = environ; *entry != nullptr; ++entry) options.environment.emplace_back(*entry);
    for (size_t i = 0; i < arguments.size(); ++i) {
        std::string_view word = arguments[i];
        if (word == "-h" || word == "--help" || word == "--version") {
            print(word == "--version" ? tools::library_version() + '\n' : help);
            return {};
        }
        if (word == "--json") {
            options.json = true;
            continue;
        }
        if (!word.starts_with("-np") && !word.starts_with("--np")) {
            throw tools::UsageError(fmt::format("'{}' is not an option (see --help)", word));
        }
        word.remove_prefix(word.find('p') + 1);
        if (word.empty() && i + 1 < arguments.size()) word = arguments[++i];
        if (word.starts_with('=')) word.remove_prefix(1);
        options.local_ranks = tools::parse_integer("-np", word, 1, tools::most_local_ranks);
    }
    return options;
}

Findings examine_host(const Options& options) {
    Findings findings;
    list_interfaces(findings);
    list_rdma_ports(findings);
    list_limits(findings);
    list_settings(findings, options.environment);
    try_transports(findings);
    list_gpus(findings);
    return findings;
}

// Each rank's host. As for the library that is a kernel and a network namespace, so several may have one name: the
// later ones are then "node#2", "node#3" and so on.
std::vector<std::string> name_hosts(const Job& job) {
    std::error_code missing;
    const std::vector<std::string> identities =
        job.gather_text(first_line("/proc/sys/kernel/random/boot_id") +
                        std::filesystem::read_symlink("/proc/self/ns/net", missing).string());
    std::map<std::string, std::map<std::string, size_t>> numbers;  // by name, then identity
    std::vector<std::string> hosts;
    for (int rank = 0; const std::string& identity : identities) {
        const std::string name = comm_get_host(job.comm(), rank++);
        std::map<std::string, size_t>& namesakes = numbers[name];
        const size_t number = namesakes.try_emplace(identity, namesakes.size() + 1).first->second;
        hosts.push_back(number == 1 ? name : fmt::format("{}#{}", name, number));
    }
    return hosts;
}

void check_placement(Findings& findings, const Job& job, const std::vector<std::string>& hosts) {
    using Mask = std::array<cpu_set_t, 8>;
    Mask mine{};
    sched_getaffinity(0, sizeof mine, mine.data());
    const std::vector<Mask> masks = job.gather(mine);
    std::map<std::pair<std::string, std::string>, int> sharing;
    findings.topic("Job");
    findings.fact("{} ranks, which met through {}", job.size(), job.meeting());
    for (size_t rank = 0; rank < masks.size(); ++rank) {
        const Mask& mask = masks[rank];
        const int cores = CPU_COUNT_S(sizeof mask, mask.data());
        if (++sharing[{hosts[rank], {reinterpret_cast<const char*>(&mask), sizeof mask}}] != cores + 1) continue;
        findings.problem(fmt::format("ranks on {} outnumber the {} core{} that they share", hosts[rank], cores,
                                     cores == 1 ? "" : "s"),
                         "start fewer, or give each a core (mpirun --bind-to core, srun --cpus-per-task)");
    }
}

std::string conclusion(size_t problems) {
    if (problems == 0) return "\nNo problem found.\n";
    return fmt::format("\n{} problem{} found.\n", problems, problems == 1 ? "" : "s");
}

// Each rank's.
std::vector<std::vector<Problem>> gather_problems(const Job& job, const std::vector<Problem>& mine) {
    const std::vector<size_t> counts = job.gather(mine.size());
    std::vector<std::vector<Problem>> all(counts.size());
    for (size_t index = 0, most = std::ranges::max(counts); index < most; ++index) {
        const Problem own = index < mine.size() ? mine[index] : Problem();
        const std::vector<std::string> topics = job.gather_text(own.topic);
        const std::vector<std::string> whats = job.gather_text(own.what);
        const std::vector<std::string> cures = job.gather_text(own.cure);
        for (size_t rank = 0; rank < all.size(); ++rank) {
            if (index < counts[rank]) all[rank].push_back({topics[rank], whats[rank], cures[rank]});
        }
    }
    return all;
}

// Rank 0's host is shown in full, and of the others only their problems.
int examine_job(const Job& job, const Options& options) {
    const std::vector<std::string> hosts = name_hosts(job);
    const bool speaks = job.rank() == 0 && !options.json;
    const bool first_on_host =
        std::ranges::find(hosts, hosts[static_cast<size_t>(job.rank())]) == hosts.begin() + job.rank();

    const Findings host = first_on_host ? examine_host(options) : Findings();
    const std::vector<std::vector<Problem>> problems = gather_problems(job, host.problems());
    if (speaks) print(fmt::format("libcomm {} on {}\n{}", tools::library_version(), hosts.front(), host.text()));
    for (size_t rank = 1; speaks && rank < hosts.size(); ++rank) {
        if (!problems[rank].empty()) print(fmt::format("\nOn {}\n", hosts[rank]));
        for (const Problem& problem : problems[rank]) print(problem.text());
    }

    Findings together;
    std::vector<Link> links;
    if (job.size() > 1) {
        check_placement(together, job, hosts);
        links = measure_links(job, hosts);
        judge_links(together, links, hosts);
        list_pairs_tiers(together, job);
    }
    size_t total = together.problems().size();
    for (const std::vector<Problem>& of_host : problems) total += of_host.size();
    if (job.rank() == 0 && options.json) print(json_report(hosts, problems, host, together, links));
    if (speaks) print(together.text() + conclusion(total));
    // A launcher may kill rank 0 as soon as another rank fails, so all wait until it has printed.
    tools::check(comm_barrier(job.comm()));
    return total == 0 ? EXIT_SUCCESS : problems_reported;
}

int examine(const Options& options) {
    try {
        const int status = tools::run_job("comm-doctor", options.local_ranks,
                                          [&](const Job& job) { return examine_job(job, options); });
        if (options.local_ranks > 0 && status != EXIT_SUCCESS && status != problems_reported)
            throw std::runtime_error("the ranks of -np have ended early, with the cause on standard error");
        return status == EXIT_SUCCESS ? EXIT_SUCCESS : EXIT_FAILURE;
    } catch (const std::runtime_error& error) {
        // A job that cannot start is when the rest is needed most.
        const Findings host = examine_host(options);
        Findings job;
        job.topic("Job");
        job.problem(fmt::format("init fails: {}", error.what()));
        print(options.json ? json_report({first_line("/proc/sys/kernel/hostname")}, {host.problems()}, host, job, {})
                           : fmt::format("libcomm {}\n{}{}{}", tools::library_version(), host.text(), job.text(),
                                         conclusion(host.problems().size() + 1)));
        return EXIT_FAILURE;
    }
}

}  // namespace
}  // namespace comm::doctor

int main(int argc, char** argv) {
    return comm::tools::guarded("comm-doctor", [&] {
        const auto options = comm::doctor::parse_options({argv + 1, argv + argc});
        return options ? comm::doctor::examine(*options) : EXIT_SUCCESS;
    });
}
