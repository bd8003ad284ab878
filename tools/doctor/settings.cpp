#include <comm/comm.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <internal/nccl_variables.hpp>
#include <internal/spelling.hpp>
#include <set>

#include "tools/doctor/host.hpp"

namespace comm::doctor {
namespace {

// A test holds these to the members of comm_config_t.
constexpr auto settings = std::to_array<std::string_view>({"COMM_TRANSPORTS",
                                                           "COMM_TIMEOUT",
                                                           "COMM_SOCKET_IFNAME",
                                                           "COMM_SOCKET_STREAMS",
                                                           "COMM_PORT_RANGE",
                                                           "COMM_IB_HCA",
                                                           "COMM_IB_GID_INDEX",
                                                           "COMM_IB_TC",
                                                           "COMM_IB_SL",
                                                           "COMM_IB_PKEY",
                                                           "COMM_IB_TIMEOUT",
                                                           "COMM_IB_RELAXED_ORDERING",
                                                           "COMM_ROOT",
                                                           "COMM_JOB_ID",
                                                           "COMM_HOST_ID",
                                                           "COMM_REPRODUCIBLE",
                                                           "COMM_ALGORITHM",
                                                           "COMM_DEBUG",
                                                           "COMM_TRACE",
                                                           "COMM_DEVICE_TIERS",
                                                           "COMM_IB_RETRY_COUNT",
                                                           "COMM_IB_QPS_PER_RAIL",
                                                           "COMM_IB_REGISTER",
                                                           "COMM_IB_ADDRESS_RANGE",
                                                           "COMM_GPUDIRECT_LEVEL",
                                                           "COMM_NAME",
                                                           "COMM_SHM_SINGLE_COPY",
                                                           "COMM_HOLD_STREAMS",
                                                           "COMM_JOB_FILE"});

std::string_view name_of(std::string_view entry) { return entry.substr(0, entry.find('=')); }

std::string effect_in_words(const std::string& name, const nccl::ConfigurationFiles& files) {
    if (name == "NCCL_CONF_FILE" || name == nccl::blocking_variable) return "is read by libnccl.so.2";
    const auto* const twin = std::ranges::find(nccl::twins, name, &nccl::Twin::nccl);
    if (twin == nccl::twins.end()) return "no effect";
    if (twin->overridden()) return fmt::format("no effect, since {} is set", twin->own);
    const std::string value = nccl::effect_of(*twin, files);
    return value.empty() ? "no effect"
                         : fmt::format("{}={}, in libnccl.so.2 and under nccl-tests' names only", twin->own, value);
}

void list_nccl_variables(Findings& findings) {
    const nccl::ConfigurationFiles files;
    for (const std::string& name : nccl::variable_names(files)) {
        const nccl::Value value = nccl::value_of(name.c_str(), files);
        findings.fact("{}={}{}  ({})", name, value.text, value.file.empty() ? "" : " in " + value.file,
                      effect_in_words(name, files));
    }
    for (const std::string& complaint : files.complaints()) findings.problem(complaint);
}

comm_status_t allgather_alone(void* /*context*/, const void* mine, void* all, size_t bytes, double /*timeout*/) {
    std::memcpy(all, mine, bytes);
    return COMM_OK;
}

// Opens one transport in a communicator of one rank.
comm_status_t try_transport(const char* name) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.device = COMM_HOST;
    config.transports = name;
    config.port_range = "any";  // the job itself may hold all of the range
    const comm_bootstrap_t alone{0, 1, allgather_alone, nullptr};
    comm_t comm = nullptr;
    const comm_status_t status = comm_init_custom(&comm, &alone, &config);
    return status == COMM_OK ? comm_destroy(comm) : status;
}

}  // namespace

void list_settings(Findings& findings, const std::vector<std::string>& environment) {
    findings.topic("Settings");
    const std::vector<std::string_view> known = spelling::with_adapter_settings(settings);
    std::set<std::string_view> entries;
    for (const std::string& entry : environment) {
        if (spelling::meant_for_libcomm(name_of(entry), known)) entries.insert(entry);
    }
    if (entries.empty()) findings.fact("all at their defaults");
    for (const std::string_view entry : entries) {
        const std::string_view name = name_of(entry);
        const auto [nearest, close] = spelling::nearest(name, known);
        findings.fact("{}{}", entry, name == nearest ? "" : "  (not one of libcomm's)");
        if (name == nearest || !close) continue;
        findings.problem(fmt::format("{} is ignored", name), fmt::format("spell it {}", nearest));
    }
    list_nccl_variables(findings);
}

void try_transports(Findings& findings) {
    findings.topic("Transports");
    for (const char* const name : {"shm", "rdma", "tcp"}) {
        const comm_status_t status = try_transport(name);
        if (status == COMM_OK) {
            findings.fact("{:<5} works", name);
        } else if (status == COMM_ERR_ARGUMENT) {
            findings.fact("{:<5} not tried, since a setting is wrong", name);
        } else if (std::string_view(name) == "rdma" && !has_rdma_device()) {
            findings.fact("{:<5} has no device", name);
        } else {
            findings.problem(fmt::format("{} does not work: {}", name, comm_last_error()));
        }
    }
}

}  // namespace comm::doctor
