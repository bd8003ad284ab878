#include <comm/comm.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <utility>
#include <vector>

#include "tools/doctor/host.hpp"

namespace comm::doctor {
namespace {

// A test holds these to the members of comm_config_t.
constexpr auto settings = std::to_array<std::string_view>(
    {"COMM_TRANSPORTS",     "COMM_TIMEOUT",         "COMM_SOCKET_IFNAME", "COMM_SOCKET_STREAMS",
     "COMM_PORT_RANGE",     "COMM_IB_HCA",          "COMM_IB_GID_INDEX",  "COMM_IB_TC",
     "COMM_IB_SL",          "COMM_IB_PKEY",         "COMM_IB_TIMEOUT",    "COMM_IB_RELAXED_ORDERING",
     "COMM_ROOT",           "COMM_JOB_ID",          "COMM_HOST_ID",       "COMM_REPRODUCIBLE",
     "COMM_ALGORITHM",      "COMM_DEBUG",           "COMM_TRACE",         "COMM_DEVICE_TIERS",
     "COMM_IB_RETRY_COUNT", "COMM_IB_QPS_PER_RAIL", "COMM_IB_REGISTER",   "COMM_IB_ADDRESS_RANGE",
     "COMM_GPUDIRECT_LEVEL", "COMM_NAME", "COMM_SHM_SINGLE_COPY"});

// Levenshtein's.
size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<size_t> row(b.size() + 1);
    for (size_t j = 0; j < row.size(); ++j) row[j] = j;
    for (const char letter : a) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j < row.size(); ++j) {
            const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
            diagonal = std::exchange(row[j], best);
        }
    }
    return row.back();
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

void list_settings(Findings& findings) {
    findings.topic("Settings");
    std::set<std::string_view> entries;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        if (std::string_view(*entry).starts_with("COMM_")) entries.insert(*entry);
    }
    if (entries.empty()) findings.fact("all at their defaults");
    for (const std::string_view entry : entries) {
        const std::string_view name = entry.substr(0, entry.find('='));
        const auto distance = [&](std::string_view setting) { return edit_distance(name, setting); };
        const std::string_view nearest = std::ranges::min(settings, {}, distance);
        findings.fact("{}{}", entry, name == nearest ? "" : "  (not one of libcomm's)");
        if (name == nearest || distance(nearest) > 2) continue;
        findings.problem(fmt::format("{} is ignored", name), fmt::format("spell it {}", nearest));
    }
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
