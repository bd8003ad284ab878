#include <algorithm>
#include <map>

#include "tools/common/gpu.hpp"
#include "tools/doctor/files.hpp"
#include "tools/doctor/host.hpp"
#include "tools/doctor/links.hpp"

namespace comm::doctor {
namespace {

void probe_tiers(Findings& findings, int ordinal) {
    // Says whether the host is at fault, as it is not for a tier that the settings leave out.
    const auto lacks = [&](const char* tier) {
        const comm_status_t status = comm_probe_device_tier(ordinal, tier, nullptr);
        findings.fact("  {:<10} {}{}", tier,
                      status == COMM_OK ? "works" : "does not work: ", status == COMM_OK ? "" : comm_last_error());
        if (status == COMM_OK || status == COMM_ERR_ARGUMENT) return false;
        comm_config_t permissive = COMM_CONFIG_INIT;
        permissive.transports = "rdma";
        permissive.device_tiers = tier;
        return comm_probe_device_tier(ordinal, tier, &permissive) != COMM_OK;
    };
    if (lacks("staged")) {
        return findings.problem(fmt::format("libcomm cannot use GPU {}", ordinal),
                                "it needs a build with -Dcuda=enabled, a driver as new as that toolkit, compute "
                                "capability 8.0, and 52 MiB free");
    }
    if (lacks("ipc")) {
        findings.problem(fmt::format("GPU {} shares no memory, so this host's ranks copy through the host", ordinal),
                         "use a driver and platform with CUDA IPC");
    }
    if (lacks("gpudirect") && has_rdma_device()) {
        findings.problem(fmt::format("no RDMA card reaches GPU {}, so transfers copy through the host", ordinal),
                         "use NVIDIA's open kernel module on Linux 5.12 or later, or modprobe nvidia-peermem");
    }
}

// Makes no context, which would take memory on a GPU that is not this rank's.
bool sees_gpu() {
    try {
        return !tools::gpu_names().empty();
    } catch (const std::runtime_error&) {
        return false;
    }
}

// One line for each tier and reason, with the first peer that has them, since a large job has thousands alike.
std::string describe_tiers(const tools::Job& job, int ordinal) {
    struct Peers {
        int first;
        int others;
        std::string reason;
    };
    std::map<std::pair<std::string_view, std::string_view>, Peers> kinds;
    for (int peer = 0; peer < job.size(); ++peer) {
        if (peer == job.rank()) continue;
        const std::pair kind(comm_get_device_tier(job.comm(), peer), comm_get_transport(job.comm(), peer));
        ++kinds.try_emplace(kind, peer, -1, comm_get_device_tier_reason(job.comm(), peer)).first->second.others;
    }
    std::string text;
    for (const auto& [kind, peers] : kinds) {
        text += fmt::format("{}rank {} on GPU {}: {} to rank {}{}{}", text.empty() ? "" : "\n  ", job.rank(), ordinal,
                            kind.first, peers.first, peers.others > 0 ? fmt::format(" and {} more", peers.others) : "",
                            peers.reason.empty() ? "" : " (" + peers.reason + ")");
    }
    return text;
}

}  // namespace

void list_gpus(Findings& findings) {
    findings.topic("GPUs");
    std::vector<std::string> names;
    try {
        names = tools::gpu_names();
    } catch (const std::runtime_error& error) {
        findings.fact("none: {}", error.what());
        if (names_in("/proc/driver/nvidia/gpus").empty()) return;
        findings.problem("this host has a GPU that CUDA does not show",
                         "check CUDA_VISIBLE_DEVICES and nvidia-smi; give a container --gpus all");
    }
    for (int ordinal = 0; const std::string& name : names) {
        findings.fact("GPU {}  {}", ordinal, name);
        probe_tiers(findings, ordinal++);
    }
}

void list_pairs_tiers(Findings& findings, const tools::Job& job) {
    const std::vector<int> usable = job.gather(sees_gpu() ? 1 : 0);
    if (std::ranges::count(usable, 1) == 0) return;
    findings.topic("GPU tiers");
    if (const auto lacking = std::ranges::find(usable, 0); lacking != usable.end()) {
        return findings.fact("not tried, since rank {} sees no GPU", lacking - usable.begin());
    }
    try {
        tools::run_on_gpus(job, [&](const tools::Job& on_gpus, const tools::Gpu& gpu) {
            for (const std::string& lines : on_gpus.gather_text(describe_tiers(on_gpus, gpu.ordinal()))) {
                findings.fact("{}", lines);
            }
        });
    } catch (const std::runtime_error& error) {
        findings.problem(fmt::format("init with GPUs fails: {}", error.what()));
    }
}

}  // namespace comm::doctor
