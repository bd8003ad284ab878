#include "bootstrap/launcher.hpp"

#include <algorithm>
#include <array>

#include "lib/base/error.hpp"
#include "lib/base/hash.hpp"
#include "lib/base/parse.hpp"

namespace comm::bootstrap {
namespace {

// The names of a launcher's variables.
struct Launcher {
    std::string_view name;
    std::string_view rank;
    std::string_view size;
    std::string_view marker = {};              // set by this launcher alone, where others share `rank`
    std::string_view local_size = {};          // how many ranks are on this host
    std::string_view nodes = {};               // in Slurm's syntax, rank 0's first
    std::array<std::string_view, 4> job = {};  // the same on every rank, and together on no other job's
};

// Where the ancestry cannot tell, the first is taken for the innermost.
// TORCHELASTIC_RESTART_COUNT is no part of the job's identity: each node counts for itself, and they come to differ.
// Only srun sets SLURM_STEP_NUM_TASKS; a batch script has SLURM_PROCID and SLURM_NTASKS too, yet is one process.
constexpr std::array launchers{
    Launcher{.name = "torchrun",
             .rank = "RANK",
             .size = "WORLD_SIZE",
             .marker = "TORCHELASTIC_RUN_ID",
             .job = {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    Launcher{.name = "a start by hand", .rank = "RANK", .size = "WORLD_SIZE", .job = {"MASTER_PORT"}},
    Launcher{.name = "Open MPI's launcher",
             .rank = "OMPI_COMM_WORLD_RANK",
             .size = "OMPI_COMM_WORLD_SIZE",
             .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
             .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"}},
    Launcher{.name = "MPICH's launcher",
             .rank = "PMI_RANK",
             .size = "PMI_SIZE",
             .marker = "MPI_LOCALNRANKS",
             .local_size = "MPI_LOCALNRANKS"},
    Launcher{.name = "srun",
             .rank = "SLURM_PROCID",
             .size = "SLURM_STEP_NUM_TASKS",
             .local_size = "SLURM_STEP_TASKS_PER_NODE",
             .nodes = "SLURM_STEP_NODELIST",
             .job = {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
    Launcher{.name = "a PMI launcher", .rank = "PMI_RANK", .size = "PMI_SIZE"},
};
constexpr const Launcher* by_hand = &launchers[1];

bool started_by(const Launcher& launcher, const Environment& own) {
    return !own[launcher.rank].empty() && !own[launcher.size].empty() &&
           (launcher.marker.empty() || !own[launcher.marker].empty());
}

// Variables are inherited, so a launcher is the nearest ancestor that did not have the values that it gave.
size_t distance_to(const Launcher& launcher, std::span<const Environment> ancestry) {
    const auto differs = [&](const Environment& ancestor) {
        const auto changed = [&](std::string_view name) { return ancestor[name] != ancestry.front()[name]; };
        return changed(launcher.rank) || changed(launcher.size) || changed(launcher.marker);
    };
    return static_cast<size_t>(std::ranges::find_if(ancestry, differs) - ancestry.begin());
}

const Launcher* innermost(std::span<const Environment> ancestry) {
    const Launcher* found = nullptr;
    for (const Launcher& launcher : launchers) {
        if (!started_by(launcher, ancestry.front())) continue;
        if (found == nullptr || distance_to(launcher, ancestry) < distance_to(*found, ancestry)) found = &launcher;
    }
    return found;
}

// Processes that were meant to be one job must not quietly run as many.
void check_really_alone(const Environment& own) {
    for (const std::string_view name :
         {"RANK", "WORLD_SIZE", "PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"}) {
        if (own[name].empty() || (name == "WORLD_SIZE" && own[name] == "1")) continue;
        throw Error(COMM_ERR_ARGUMENT,
                    "{} is set, but nothing gives both this rank and the number of ranks: set RANK and WORLD_SIZE",
                    name);
    }
}

int number(const Environment& own, std::string_view name, int least, int most) {
    try {
        return parse_integer(own[name], least, most);
    } catch (const Error& error) {
        throw Error(COMM_ERR_ARGUMENT, "{} is '{}': {}", name, printable(own[name]), error.what());
    }
}

bool on_one_host(const Launcher& launcher, const Environment& own) {
    return !launcher.local_size.empty() && own[launcher.local_size] == own[launcher.size];
}

uint64_t identity(const Launcher& launcher, std::span<const Environment> ancestry, const Settings& settings) {
    if (!settings.job_id.empty()) return hash(settings.job_id);
    uint64_t job = hash(launcher.name);
    for (const std::string_view name : launcher.job) job = mix(job, hash(ancestry.front()[name]));
    // MPICH's launcher names no job, but the ranks of one host descend from one process of it.
    const size_t distance = distance_to(launcher, ancestry);
    if (launcher.job.front().empty() && on_one_host(launcher, ancestry.front()) && !settings.root &&
        distance < ancestry.size()) {
        job = mix(job, static_cast<uint64_t>(ancestry[distance].process));
    }
    return job;
}

std::vector<std::string> names_of_rank_zero(const Launcher& launcher, const Environment& own) {
    if (on_one_host(launcher, own)) return this_host();
    std::vector<std::string> names;
    if (std::string_view master = own["MASTER_ADDR"]; !master.empty()) {
        if (master.starts_with('[') && master.ends_with(']')) master = master.substr(1, master.size() - 2);
        if (std::ranges::count(master, ':') == 1) {
            throw Error(COMM_ERR_ARGUMENT, "MASTER_ADDR is '{}': give the port in MASTER_PORT", printable(master));
        }
        names.emplace_back(master);
    }
    if (!own[launcher.nodes].empty()) names.push_back(first_node(own[launcher.nodes]));
    if (names.empty() || (&launcher == by_hand && own["MASTER_PORT"].empty())) {
        throw Error(COMM_ERR_ARGUMENT,
                    "{} does not say where the ranks meet: set COMM_ROOT to rank 0's host and a free port, such as "
                    "node01:29500, or set MASTER_ADDR and MASTER_PORT",
                    launcher.name);
    }
    return names;
}

// Rank 0 takes the first that is free, and the others try them all.
std::vector<uint16_t> candidate_ports(const Launcher& launcher, const Environment& own, uint64_t job, PortRange range) {
    std::vector<uint16_t> ports;
    // Under torchrun this port is the store's.
    if (&launcher == by_hand) ports.push_back(static_cast<uint16_t>(number(own, "MASTER_PORT", 1, 65535)));
    if (range.first != 0) {
        constexpr int most = 32;  // the ranks of rank 0's host listen in the range too
        for (int port = range.last; port >= range.first && port > range.last - most; --port) {
            ports.push_back(static_cast<uint16_t>(port));
        }
        return ports;
    }
    // Below the ports that PyTorch, Kubernetes and the kernel give out.
    for (uint64_t i = 0; i < 4; ++i) ports.push_back(static_cast<uint16_t>(20'000 + mix(job, i) % 9'000));
    return ports;
}

}  // namespace

std::string first_node(std::string_view list) {
    std::string name;
    std::string_view rest = list;
    while (!rest.empty() && rest.front() != ',') {
        if (rest.front() != '[') {
            name += rest.front();
            rest.remove_prefix(1);
            continue;
        }
        const size_t digits_end = rest.find_first_not_of("0123456789", 1);
        const size_t close = rest.find(']');
        if (close == std::string_view::npos || digits_end == 1) break;
        name += rest.substr(1, digits_end - 1);
        rest.remove_prefix(close + 1);
    }
    if (name.empty() || rest.starts_with('[')) {
        throw Error(COMM_ERR_ARGUMENT, "Slurm's node list '{}' cannot be read: set COMM_ROOT", printable(list));
    }
    return name;
}

LaunchInfo read_launch_info(std::span<const Environment> ancestry, const Settings& settings) {
    const Environment& own = ancestry.front();
    const Launcher* launcher = innermost(ancestry);
    if (launcher == nullptr) {
        check_really_alone(own);
        return {};
    }
    const int size = number(own, launcher->size, 1, COMM_MAX_RANKS);
    const int rank = number(own, launcher->rank, 0, size - 1);
    if (size == 1) return {};

    const uint64_t job = identity(*launcher, ancestry, settings);
    if (settings.root) return {rank, size, {job, {settings.root->host}, {settings.root->port}}};
    return {rank,
            size,
            {job, names_of_rank_zero(*launcher, own), candidate_ports(*launcher, own, job, settings.port_range)}};
}

}  // namespace comm::bootstrap
