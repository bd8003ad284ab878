#include "adapters/nccl/settings.hpp"

#include <strings.h>

#include <array>
#include <cstdlib>
#include <string_view>

namespace comm::nccl {
namespace {

// NCCL allows 128, and a job that asks for many should still start.
const char* at_most_8(const char* value) { return std::strtol(value, nullptr, 0) > 8 ? "8" : value; }

const char* auto_for_2(const char* value) { return std::string_view(value) == "2" ? "auto" : value; }

struct Twin {
    const char* nccl;
    const char* own;
    const char* comm_config_t::* member;
    const char* (*translate)(const char*) = [](const char* value) { return value; };
};

constexpr auto twins = std::to_array<Twin>({
    {"NCCL_SOCKET_IFNAME", "COMM_SOCKET_IFNAME", &comm_config_t::socket_ifname},
    {"NCCL_IB_HCA", "COMM_IB_HCA", &comm_config_t::ib_hca},
    {"NCCL_IB_GID_INDEX", "COMM_IB_GID_INDEX", &comm_config_t::ib_gid_index},
    {"NCCL_IB_TC", "COMM_IB_TC", &comm_config_t::ib_tc},
    {"NCCL_IB_SL", "COMM_IB_SL", &comm_config_t::ib_sl},
    {"NCCL_IB_TIMEOUT", "COMM_IB_TIMEOUT", &comm_config_t::ib_timeout},
    {"NCCL_IB_RETRY_CNT", "COMM_IB_RETRY_COUNT", &comm_config_t::ib_retry_count},
    {"NCCL_IB_QPS_PER_CONNECTION", "COMM_IB_QPS_PER_RAIL", &comm_config_t::ib_qps_per_rail, at_most_8},
    {"NCCL_IB_PCI_RELAXED_ORDERING", "COMM_IB_RELAXED_ORDERING", &comm_config_t::ib_relaxed_ordering, auto_for_2},
    {"NCCL_IB_ADDR_RANGE", "COMM_IB_ADDRESS_RANGE", &comm_config_t::ib_address_range},
    {"NCCL_NET_GDR_LEVEL", "COMM_GPUDIRECT_LEVEL", &comm_config_t::gpudirect_level},
    {"NCCL_HOSTID", "COMM_HOST_ID", &comm_config_t::host_id},
});

// Null if it is empty.
const char* variable(const char* name) {
    const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here changes the environment
    return value != nullptr && *value != '\0' ? value : nullptr;
}

bool debug_is(const char* level) {
    const char* const value = variable("NCCL_DEBUG");
    return value != nullptr && strcasecmp(value, level) == 0;
}

}  // namespace

comm_config_t read_config(int device) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.device = device;
    for (const Twin& twin : twins) {
        const char* const value = variable(twin.nccl);
        const bool automatic = value == nullptr || std::string_view(value) == "-1";
        if (!automatic && variable(twin.own) == nullptr) config.*twin.member = twin.translate(value);
    }
    for (const char* const level : {"info", "trace"}) {
        if (debug_is(level) && variable("COMM_DEBUG") == nullptr) config.debug = level;
    }
    return config;
}

bool logs_errors() { return debug_is("warn") || debug_is("abort") || debug_is("info") || debug_is("trace"); }

// A thread that has chosen no GPU is on the first, as far as CUDA's runtime is concerned. If that GPU fails,
// as when it is out of memory, so must the caller: on the host it would crash at its first device pointer.
int current_device() {
    if (const int current = comm_get_current_device(); current != COMM_HOST) return current;
    const comm_status_t probed = comm_probe_device_tier(0, "staged", nullptr);
    return probed == COMM_ERR_UNSUPPORTED || probed == COMM_ERR_ARGUMENT ? COMM_HOST : 0;
}

}  // namespace comm::nccl
