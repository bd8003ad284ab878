// What NCCL's variables mean to libcomm, for libnccl.so.2 and the tools alike.
#pragma once

#include <comm/comm.h>
#include <unistd.h>

#include <array>
#include <internal/nccl_files.hpp>
#include <internal/spelling.hpp>
#include <optional>
#include <set>

namespace comm::nccl {

// Each turns a value of NCCL's into one of libcomm's, or into nothing where the default holds. What is no value of
// NCCL's passes unchanged, for init to refuse.
namespace translate {

// NCCL reads numbers as C does, so 010 is eight, and stops at the first mark, as in "1;" or "3 // RoCE v2".
inline std::optional<long long> integer(const std::string& value) {
    char* end = nullptr;
    const long long number = std::strtoll(value.c_str(), &end, 0);
    const bool is_word = end == value.c_str() || std::isalnum(*end, std::locale::classic());
    return is_word ? std::nullopt : std::optional(number);
}

inline std::string text(const std::string& value) { return value; }

inline std::string number(const std::string& value) {
    const std::optional<long long> given = integer(value);
    if (!given) return value;
    return *given == -1 ? "" : std::to_string(*given);
}

inline std::string timeout(const std::string& value) { return integer(value) >= 32 ? "0" : number(value); }

// The card's field holds no more, but NCCL takes any number, and 13 is common in scripts.
inline std::string retries(const std::string& value) { return integer(value) > 7 ? "7" : number(value); }

// NCCL allows 128, and a job that asks for many should still start.
inline std::string queue_pairs(const std::string& value) { return integer(value) > 8 ? "8" : number(value); }

inline std::string relaxed_ordering(const std::string& value) { return integer(value) == 2 ? "auto" : number(value); }

inline std::string pkey_index(const std::string& value) {
    return number(value).empty() ? "" : "index:" + number(value);
}

// NCCL also takes the names of its other paths, which lie below PIX or between PXB and PHB.
inline std::string gdr_level(const std::string& value) {
    const std::string path = spelling::upper_case(value);
    if (path == "NVL" || path == "NVB" || path == "C2C") return "LOC";
    if (path == "P2C" || path == "PXN") return "PXB";
    return integer(value) > 4 ? "SYS" : number(value);
}

inline std::string ib_disable(const std::string& value) { return integer(value).value_or(0) != 0 ? "shm,tcp" : ""; }

inline std::string net(const std::string& value) { return spelling::upper_case(value) == "SOCKET" ? "shm,tcp" : ""; }

inline std::string p2p_disable(const std::string& value) { return integer(value) == 1 ? "gpudirect,staged" : ""; }

inline std::string p2p_level(const std::string& value) {
    return integer(value) == 0 || spelling::upper_case(value) == "LOC" ? "gpudirect,staged" : "";
}

inline std::string debug(const std::string& value) {
    const std::string level = spelling::upper_case(value);
    if (level == "ABORT") return "WARN";
    return level == "WARN" || level == "INFO" || level == "TRACE" ? level : "";
}

}  // namespace translate

// A variable of NCCL's, and the setting that it stands in for.
struct Twin {
    const char* nccl;
    const char* own;
    const char* comm_config_t::* member;
    std::string (*translate)(const std::string&) = translate::number;

    [[nodiscard]] bool overridden() const {
        const char* const value = from_environment(own);
        return value != nullptr && !unquoted(value).empty();
    }
};

inline constexpr auto twins = std::to_array<Twin>({
    {"NCCL_SOCKET_IFNAME", "COMM_SOCKET_IFNAME", &comm_config_t::socket_ifname, translate::text},
    {"NCCL_IB_HCA", "COMM_IB_HCA", &comm_config_t::ib_hca, translate::text},
    {"NCCL_IB_GID_INDEX", "COMM_IB_GID_INDEX", &comm_config_t::ib_gid_index},
    {"NCCL_IB_TC", "COMM_IB_TC", &comm_config_t::ib_tc},
    {"NCCL_IB_SL", "COMM_IB_SL", &comm_config_t::ib_sl},
    {"NCCL_IB_PKEY", "COMM_IB_PKEY", &comm_config_t::ib_pkey, translate::pkey_index},
    {"NCCL_IB_TIMEOUT", "COMM_IB_TIMEOUT", &comm_config_t::ib_timeout, translate::timeout},
    {"NCCL_IB_RETRY_CNT", "COMM_IB_RETRY_COUNT", &comm_config_t::ib_retry_count, translate::retries},
    {"NCCL_IB_QPS_PER_CONNECTION", "COMM_IB_QPS_PER_RAIL", &comm_config_t::ib_qps_per_rail, translate::queue_pairs},
    {"NCCL_IB_PCI_RELAXED_ORDERING", "COMM_IB_RELAXED_ORDERING", &comm_config_t::ib_relaxed_ordering,
     translate::relaxed_ordering},
    {"NCCL_IB_ADDR_RANGE", "COMM_IB_ADDRESS_RANGE", &comm_config_t::ib_address_range, translate::text},
    {"NCCL_IB_DISABLE", "COMM_TRANSPORTS", &comm_config_t::transports, translate::ib_disable},
    {"NCCL_NET", "COMM_TRANSPORTS", &comm_config_t::transports, translate::net},
    {"NCCL_P2P_DISABLE", "COMM_DEVICE_TIERS", &comm_config_t::device_tiers, translate::p2p_disable},
    {"NCCL_P2P_LEVEL", "COMM_DEVICE_TIERS", &comm_config_t::device_tiers, translate::p2p_level},
    {"NCCL_NET_GDR_LEVEL", "COMM_GPUDIRECT_LEVEL", &comm_config_t::gpudirect_level, translate::gdr_level},
    {"NCCL_HOSTID", "COMM_HOST_ID", &comm_config_t::host_id, translate::text},
    {"NCCL_DEBUG", "COMM_DEBUG", &comm_config_t::debug, translate::debug},
});

// Overrides `blocking` in every ncclConfig_t, if it is 0 or 1.
inline constexpr const char* blocking_variable = "NCCL_COMM_BLOCKING";

// The environment wins, even with an empty value.
inline Value value_of(const char* name, const ConfigurationFiles& files) {
    if (const char* const text = from_environment(name)) return {std::string(unquoted(text))};
    const auto found = files.values().find(name);
    return found == files.values().end() ? Value{} : found->second;
}

// All of NCCL's that the environment or the files have.
inline std::set<std::string> variable_names(const ConfigurationFiles& files) {
    std::set<std::string> names;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        names.emplace(text.substr(0, text.find('=')));
    }
    for (const auto& [name, value] : files.values()) names.insert(name);
    std::erase_if(names, [](const std::string& name) { return !name.starts_with("NCCL_"); });
    return names;
}

// The value that the twin gives libcomm's setting, or nothing.
inline std::string effect_of(const Twin& twin, const ConfigurationFiles& files) {
    const std::string text = value_of(twin.nccl, files).text;
    return text.empty() || twin.overridden() ? "" : twin.translate(text);
}

}  // namespace comm::nccl
