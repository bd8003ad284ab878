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
    std::string_view local_rank = {};          // among the ranks of this host
    std::string_view local_size = {};          // how many ranks are on this host
    std::string_view node_count = {};          // how many hosts the job has
    std::string_view nodes = {};               // in Slurm's syntax
    std::array<std::string_view, 4> job = {};  // the same on every rank, and together on no other job's
    bool may_omit_size = false;                // and then the user gives it in WORLD_SIZE
};

// Where the ancestry cannot tell, the first is taken for the innermost. So a launcher comes before those whose
// variables it sets too.
// TORCHELASTIC_RESTART_COUNT is no part of the job's identity: each node counts for itself, and they come to differ.
// Only srun sets SLURM_STEP_NUM_TASKS; a batch script has SLURM_PROCID and SLURM_NTASKS too, yet is one process.
constexpr std::array launchers{
    Launcher{.name = "torchrun",
             .rank = "RANK",
             .size = "WORLD_SIZE",
             .marker = "TORCHELASTIC_RUN_ID",
             .local_rank = "LOCAL_RANK",
             .job = {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    Launcher{.name = "a start by hand", .rank = "RANK", .size = "WORLD_SIZE", .job = {"MASTER_PORT"}},
    Launcher{.name = "Open MPI's launcher",
             .rank = "OMPI_COMM_WORLD_RANK",
             .size = "OMPI_COMM_WORLD_SIZE",
             .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
             .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
             .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"}},
    Launcher{.name = "MPICH's launcher",
             .rank = "PMI_RANK",
             .size = "PMI_SIZE",
             .marker = "MPI_LOCALNRANKS",
             .local_rank = "MPI_LOCALRANKID",
             .local_size = "MPI_LOCALNRANKS"},
    Launcher{.name = "srun",
             .rank = "SLURM_PROCID",
             .size = "SLURM_STEP_NUM_TASKS",
             .local_rank = "SLURM_LOCALID",
             .local_size = "SLURM_STEP_TASKS_PER_NODE",
             .nodes = "SLURM_STEP_NODELIST",
             .job = {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
    Launcher{.name = "Flux",
             .rank = "FLUX_TASK_RANK",
             .size = "FLUX_JOB_SIZE",
             .local_rank = "FLUX_TASK_LOCAL_ID",
             .node_count = "FLUX_JOB_NNODES",
             .job = {"FLUX_JOB_ID"}},
    Launcher{.name = "MVAPICH's launcher",
             .rank = "MV2_COMM_WORLD_RANK",
             .size = "MV2_COMM_WORLD_SIZE",
             .local_rank = "MV2_COMM_WORLD_LOCAL_RANK",
             .local_size = "MV2_COMM_WORLD_LOCAL_SIZE"},
    Launcher{.name = "jsrun",
             .rank = "JSM_NAMESPACE_RANK",
             .size = "JSM_NAMESPACE_SIZE",
             .local_rank = "JSM_NAMESPACE_LOCAL_RANK",
             .local_size = "JSM_NAMESPACE_LOCAL_SIZE",
             .job = {"LSB_JOBID", "PMIX_NAMESPACE"}},
    Launcher{.name = "Platform MPI's launcher",
             .rank = "MPI_RANKID",
             .size = "MPI_NRANKS",
             .local_rank = "MPI_LOCALRANKID",
             .local_size = "MPI_LOCALNRANKS"},
    Launcher{.name = "horovodrun",
             .rank = "HOROVOD_RANK",
             .size = "HOROVOD_SIZE",
             .local_rank = "HOROVOD_LOCAL_RANK",
             .local_size = "HOROVOD_LOCAL_SIZE",
             .job = {"HOROVOD_GLOO_RENDEZVOUS_PORT"}},
    Launcher{.name = "PALS",
             .rank = "PALS_RANKID",
             .size = "PMI_SIZE",
             .local_rank = "PALS_LOCAL_RANKID",
             .local_size = "PALS_LOCAL_SIZE",
             .job = {"PALS_APID"},
             .may_omit_size = true},
    Launcher{.name = "a PMI launcher", .rank = "PMI_RANK", .size = "PMI_SIZE", .may_omit_size = true},
    Launcher{.name = "a PMI launcher", .rank = "PMI_ID", .size = "PMI_SIZE", .may_omit_size = true},
    Launcher{
        .name = "a PMIx launcher", .rank = "PMIX_RANK", .size = {}, .job = {"PMIX_NAMESPACE"}, .may_omit_size = true},
    Launcher{.name = "aprun", .rank = "ALPS_APP_PE", .size = {}, .may_omit_size = true},
    Launcher{.name = "poe", .rank = "MP_CHILD", .size = "MP_PROCS", .may_omit_size = true},
    Launcher{.name = "HTCondor", .rank = "_CONDOR_PROCNO", .size = "_CONDOR_NPROCS"},
};
constexpr const Launcher* by_hand = &launchers[1];

// A variable that shows a process to be one of several, unless it has the value that a lone one may have.
struct Sign {
    std::string_view name;
    std::string_view alone;
};

// These number hosts or tasks, which need not be the ranks.
constexpr auto schedulers = std::to_array<Sign>({
    {"LOCAL_RANK", "0"},
    {"NODE_RANK", "0"},
    {"MPT_LRANK", "0"},
    {"PBS_NODENUM", "0"},
    {"PBS_VNODENUM", "0"},
    {"LSF_PM_TASKID", "1"},
    {"AWS_BATCH_JOB_NUM_NODES", "1"},
    {"SM_HOST_COUNT", "1"},
    {"SKYPILOT_NUM_NODES", "1"},
    {"PET_NNODES", "1"},
    {"LWS_GROUP_SIZE", "1"},
    {"PADDLE_TRAINERS_NUM", "1"},
});

std::string_view size_variable(const Launcher& launcher, const Environment& own) {
    const bool by_user = launcher.may_omit_size && own[launcher.size].empty() && own["RANK"].empty();
    return by_user ? "WORLD_SIZE" : launcher.size;
}

// Open MPI's MPI_Init gives a PMIx rank to a process that no launcher has started.
bool set_by_mpi_init(const Launcher& launcher, const Environment& own) {
    return launcher.rank == "PMIX_RANK" && own["PMIX_RANK"] == "0" && own["OMPI_MCA_ess"] == "singleton";
}

bool started_by(const Launcher& launcher, const Environment& own) {
    return !own[launcher.rank].empty() && !own[size_variable(launcher, own)].empty() &&
           (launcher.marker.empty() || !own[launcher.marker].empty()) && !set_by_mpi_init(launcher, own);
}

// Variables are inherited, so they were set by the nearest ancestor that did not have their values.
size_t distance_to(std::initializer_list<std::string_view> names, std::span<const Environment> ancestry) {
    const auto differs = [&](const Environment& ancestor) {
        return std::ranges::any_of(names, [&](auto name) { return ancestor[name] != ancestry.front()[name]; });
    };
    return static_cast<size_t>(std::ranges::find_if(ancestry, differs) - ancestry.begin());
}

size_t distance_to(const Launcher& launcher, std::span<const Environment> ancestry) {
    return distance_to({launcher.rank, launcher.size, launcher.marker}, ancestry);
}

const Launcher* innermost(std::span<const Environment> ancestry) {
    const Launcher* found = nullptr;
    for (const Launcher& launcher : launchers) {
        if (!started_by(launcher, ancestry.front())) continue;
        if (found == nullptr || distance_to(launcher, ancestry) < distance_to(*found, ancestry)) found = &launcher;
    }
    return found;
}

// Processes that were meant to be one job must not quietly run as many. `outer` has started one process, if any has;
// what was set before it, or by it, is no sign of more.
void check_really_alone(std::span<const Environment> ancestry, const Launcher* outer) {
    const Environment& own = ancestry.front();
    std::vector<Sign> signs;
    for (const Launcher& launcher : launchers) {
        if (set_by_mpi_init(launcher, own)) continue;
        const bool in_batch_script = launcher.rank == "SLURM_PROCID" || launcher.rank == "_CONDOR_PROCNO";
        signs.push_back({launcher.rank, in_batch_script || outer != nullptr ? "0" : ""});
    }
    signs.insert(signs.end(), schedulers.begin(), schedulers.end());
    // By this custom, even a launcher that is not listed gives itself away.
    for (const std::string_view entry : own.entries) {
        const std::string_view name = entry.substr(0, entry.find('='));
        if (name.ends_with("WORLD_SIZE")) signs.push_back({name, "1"});
    }
    for (const auto& [name, alone] : signs) {
        // PyTorch's programs take a LOCAL_RANK of -1 for "not distributed".
        if (own[name].empty() || own[name] == alone || own[name] == "-1") continue;
        if (outer != nullptr && distance_to({name}, ancestry) >= distance_to(*outer, ancestry)) continue;
        const bool has_rank = std::ranges::any_of(launchers, [&, sign = name](const Launcher& launcher) {
            return launcher.rank == sign && launcher.may_omit_size && own["RANK"].empty();
        });
        throw Error(COMM_ERR_ARGUMENT, "{} is set, but nothing gives both this rank and the number of ranks: {}",
                    printable(name),
                    has_rank ? "set WORLD_SIZE to that number"
                             : "set RANK and WORLD_SIZE for each process, to 0 and 1 if it is to run alone");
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
    return own[launcher.node_count] == "1" || own[launcher.local_size] == own[size_variable(launcher, own)];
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

std::vector<std::string> names_of_meeting_host(const Launcher& launcher, const Environment& own) {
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
        check_really_alone(ancestry, nullptr);
        return {};
    }
    LaunchInfo launch;
    launch.size = number(own, size_variable(*launcher, own), 1, COMM_MAX_RANKS);
    launch.rank = number(own, launcher->rank, 0, launch.size - 1);
    if (launch.size == 1) {
        check_really_alone(ancestry, launcher);
        return {};
    }

    RootAddress& root = launch.root;
    root.job = identity(*launcher, ancestry, settings);
    root.names = settings.root ? std::vector{settings.root->host} : names_of_meeting_host(*launcher, own);
    root.ports = settings.root ? std::vector{settings.root->port}
                               : candidate_ports(*launcher, own, root.job, settings.port_range);
    if (!own[launcher->local_rank].empty() && !on_one_host(*launcher, own)) {
        launch.first_on_host = own[launcher->local_rank] == "0";
        root.owner = "the first rank on " + printable(root.names.front());
    }
    return launch;
}

}  // namespace comm::bootstrap
