#include "lib/base/settings.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "lib/base/bytes.hpp"
#include "lib/base/error.hpp"
#include "lib/base/parse.hpp"

namespace comm {
namespace {

using Text = std::string_view;

std::vector<std::string> parse_transports(Text text) {
    constexpr size_t most = 6;
    std::vector<std::string> transports;
    for (const Text entry : split_list(text)) {
        const bool is_file = entry.find('/') != Text::npos || entry.ends_with(".so");
        std::string name = is_file ? std::string(entry) : lower_case(entry);
        if (!is_file && name != "shm" && name != "rdma" && name != "tcp") {
            throw Error(COMM_ERR_ARGUMENT,
                        "'{}' is not shm, rdma, tcp or a plug-in's file (with a slash, or ending in .so)",
                        printable(entry));
        }
        if (std::ranges::count(transports, name) != 0) throw Error(COMM_ERR_ARGUMENT, "name {} once", printable(name));
        transports.push_back(std::move(name));
    }
    if (transports.empty() || transports.size() > most) {
        throw Error(COMM_ERR_ARGUMENT, "give 1 to {} of shm, rdma, tcp and plug-ins' files, between commas", most);
    }
    return transports;
}

DeviceTiers parse_device_tiers(Text text) {
    std::vector<std::string> names;
    for (const Text entry : split_list(text)) names.push_back(lower_case(entry));
    const auto known = [](Text name) { return name == "ipc" || name == "gpudirect" || name == "staged"; };
    if (names.empty() || !std::ranges::all_of(names, known)) {
        throw Error(COMM_ERR_ARGUMENT, "give some of ipc, gpudirect and staged, between commas");
    }
    return {std::ranges::count(names, "ipc") > 0, std::ranges::count(names, "gpudirect") > 0};
}

LogLevel parse_level(Text text) {
    const std::string word = lower_case(text);
    if (word == "warn" || word == "warning") return LogLevel::warn;
    if (word == "info") return LogLevel::info;
    if (word == "trace") return LogLevel::trace;
    throw Error(COMM_ERR_ARGUMENT, "give warn, info or trace");
}

// For a setting that the library can also find out by itself.
template <class Value, class... Limits>
std::optional<Value> unless_auto(Text text, Value (*parse)(Text, Limits...), Limits... limits) {
    if (lower_case(text) == "auto") return {};
    try {
        return parse(text, limits...);
    } catch (const Error& error) {
        throw Error(error.status(), "{}, or auto", error.what());
    }
}

uint16_t parse_pkey(Text text) {
    constexpr int partition = 0x7fff;  // the top bit is the kind of membership
    try {
        const int key = parse_integer(text, 1, 0xffff);
        if ((key & partition) != 0) return static_cast<uint16_t>(key);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): one sentence for both faults follows
    }
    throw Error(COMM_ERR_ARGUMENT,
                "give a partition key from 0x0001 to 0xffff, other than 0x8000, or a place in the port's table such as "
                "index:1");
}

void apply_pkey(Settings& settings, Text text) {
    constexpr Text by_index = "index:";
    const bool is_index = lower_case(text).starts_with(by_index);
    settings.ib_pkey = is_index ? std::nullopt : unless_auto(text, parse_pkey);
    settings.ib_pkey_index.reset();
    if (is_index) settings.ib_pkey_index = parse_integer(text.substr(by_index.size()), 0, 0xffff);
}

// The numbers are NCCL's older spelling, in which all above 4 mean the same. NODE is nvidia-smi's word.
PciDistance parse_pci_distance(Text text) {
    const std::string word = lower_case(text);
    if (word == "loc" || word == "0") return PciDistance::loc;
    if (word == "pix" || word == "1") return PciDistance::pix;
    if (word == "pxb" || word == "2") return PciDistance::pxb;
    if (word == "phb" || word == "3" || word == "node") return PciDistance::phb;
    if (word == "sys" || (word.size() == 1 && word >= "4" && word <= "9")) return PciDistance::sys;
    throw Error(COMM_ERR_ARGUMENT, "give LOC (never), PIX, PXB, PHB or SYS (always), or 0 to 4 for the same");
}

struct Setting {
    const char* variable;
    const char* comm_config_t::* member;
    void (*apply)(Settings&, Text);
};

using C = comm_config_t;

constexpr auto table = std::to_array<Setting>({
    {"COMM_TRANSPORTS", &C::transports, [](Settings& s, Text t) { s.transports = parse_transports(t); }},
    {"COMM_TIMEOUT", &C::timeout, [](Settings& s, Text t) { s.timeout = parse_duration(t); }},
    {"COMM_SOCKET_IFNAME", &C::socket_ifname, [](Settings& s, Text t) { s.socket_ifname = parse_name_list(t, false); }},
    {"COMM_SOCKET_STREAMS", &C::socket_streams,
     [](Settings& s, Text t) { s.socket_streams = unless_auto(t, parse_integer, 1, 16); }},
    {"COMM_PORT_RANGE", &C::port_range, [](Settings& s, Text t) { s.port_range = parse_port_range(t); }},
    {"COMM_IB_HCA", &C::ib_hca, [](Settings& s, Text t) { s.ib_hca = parse_name_list(t, true); }},
    {"COMM_IB_GID_INDEX", &C::ib_gid_index,
     [](Settings& s, Text t) { s.ib_gid_index = unless_auto(t, parse_integer, 0, 255); }},
    {"COMM_IB_TC", &C::ib_tc, [](Settings& s, Text t) { s.ib_tc = parse_integer(t, 0, 255); }},
    {"COMM_IB_SL", &C::ib_sl, [](Settings& s, Text t) { s.ib_sl = parse_integer(t, 0, 15); }},
    {"COMM_IB_PKEY", &C::ib_pkey, apply_pkey},
    {"COMM_IB_TIMEOUT", &C::ib_timeout, [](Settings& s, Text t) { s.ib_timeout = parse_integer(t, 0, 31); }},
    {"COMM_IB_RELAXED_ORDERING", &C::ib_relaxed_ordering,
     [](Settings& s, Text t) { s.ib_relaxed_ordering = unless_auto(t, parse_boolean); }},
    {"COMM_ROOT", &C::root, [](Settings& s, Text t) { s.root = parse_host_and_port(t); }},
    {"COMM_JOB_ID", &C::job_id, [](Settings& s, Text t) { s.job_id = t; }},
    {"COMM_HOST_ID", &C::host_id, [](Settings& s, Text t) { s.host_id = t; }},
    {"COMM_REPRODUCIBLE", &C::reproducible, [](Settings& s, Text t) { s.reproducible = parse_boolean(t); }},
    {"COMM_ALGORITHM", &C::algorithm, [](Settings& s, Text t) { s.algorithm = lower_case(t); }},
    {"COMM_DEBUG", &C::debug, [](Settings& s, Text t) { s.debug = parse_level(t); }},
    {"COMM_TRACE", &C::trace, [](Settings& s, Text t) { s.trace = t; }},
    {"COMM_DEVICE_TIERS", &C::device_tiers, [](Settings& s, Text t) { s.device_tiers = parse_device_tiers(t); }},
    {"COMM_IB_RETRY_COUNT", &C::ib_retry_count, [](Settings& s, Text t) { s.ib_retry_count = parse_integer(t, 0, 7); }},
    {"COMM_IB_QPS_PER_RAIL", &C::ib_qps_per_rail,
     [](Settings& s, Text t) { s.ib_qps_per_rail = parse_integer(t, 1, 8); }},
    {"COMM_IB_REGISTER", &C::ib_register, [](Settings& s, Text t) { s.ib_register = unless_auto(t, parse_boolean); }},
    {"COMM_IB_ADDRESS_RANGE", &C::ib_address_range,
     [](Settings& s, Text t) { s.ib_address_range = unless_auto(t, parse_address_range); }},
    {"COMM_GPUDIRECT_LEVEL", &C::gpudirect_level,
     [](Settings& s, Text t) { s.gpudirect_level = parse_pci_distance(t); }},
    {"COMM_NAME", &C::name, [](Settings& s, Text t) { s.name = t; }},
    {"COMM_SHM_SINGLE_COPY", &C::shm_single_copy,
     [](Settings& s, Text t) { s.shm_single_copy = unless_auto(t, parse_boolean); }},
    {"COMM_HOLD_STREAMS", &C::hold_streams, [](Settings& s, Text t) { s.hold_streams = parse_boolean(t); }},
    {"COMM_JOB_FILE", &C::job_file, [](Settings& s, Text t) { s.job_file = t; }},
});

// The caller's structure in this version's layout. An older caller's is shorter; a newer one's may be longer, as long
// as it sets nothing that would be ignored.
comm_config_t current_layout(const comm_config_t* config) {
    constexpr size_t shortest = offsetof(comm_config_t, transports);
    constexpr size_t longest = 4 * kib;
    comm_config_t current = COMM_CONFIG_INIT;
    if (config == nullptr) return current;
    const auto* const start = reinterpret_cast<const std::byte*>(config);
    const auto size = load<size_t>({start, sizeof(size_t)});
    if (size < shortest || size > longest || size % alignof(comm_config_t) != 0) {
        throw Error(COMM_ERR_ARGUMENT, "the config's size is {}, which is no version's: start from COMM_CONFIG_INIT",
                    size);
    }
    const Bytes given(start, size);
    const size_t known = std::min(size, sizeof current);
    if (std::ranges::any_of(given.subspan(known), [](std::byte byte) { return byte != std::byte{0}; })) {
        throw Error(COMM_ERR_ARGUMENT, "the config sets something that libcomm {}.{} lacks: use a newer library",
                    COMM_VERSION_MAJOR, COMM_VERSION_MINOR);
    }
    copy_bytes(mutable_bytes_of(current), given.first(known));
    return current;
}

enum class Fallback : uint8_t { none, environment };

void apply(const Setting& setting, const comm_config_t& config, Fallback fallback, Settings& settings) {
    const auto value_of = [](const char* text) { return text == nullptr ? Text() : trimmed(text); };
    Text value = value_of(config.*setting.member);
    const bool configured = !value.empty();
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the library never changes the environment
    if (!configured && fallback == Fallback::environment) value = value_of(std::getenv(setting.variable));
    if (value.empty()) return;
    try {
        setting.apply(settings, value);
    } catch (const Error& error) {
        throw Error(COMM_ERR_ARGUMENT, "{}{} is '{}': {}", setting.variable, configured ? " (in the config)" : "",
                    printable(value), error.what());
    }
}

Settings overridden(Settings settings, const comm_config_t* given, Fallback fallback) {
    const comm_config_t config = current_layout(given);
    if (config.device < COMM_CURRENT_DEVICE) {
        throw Error(COMM_ERR_ARGUMENT,
                    "the config's device is {}: give a CUDA ordinal, COMM_HOST or COMM_CURRENT_DEVICE", config.device);
    }
    if (config.device != COMM_CURRENT_DEVICE) settings.device = config.device;
    for (const Setting& setting : table) apply(setting, config, fallback, settings);
    return settings;
}

}  // namespace

bool NameList::takes(std::string_view name, std::optional<int> port) const {
    if (entries.empty()) return true;
    return inverted != std::ranges::any_of(entries, [&](const Entry& entry) {
               // Asked about a whole device, a list that excludes one port still takes the others.
               const bool port_matches = !entry.port || (port ? entry.port == port : !inverted);
               return port_matches && (exact ? name == entry.name : name.starts_with(entry.name));
           });
}

bool AddressRange::contains(const Address& address) const {
    for (size_t bit = 0; bit < std::min(prefix_bits, 8 * base.size()); ++bit) {
        if (((base[bit / 8] ^ address[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
}

Settings read_settings(const comm_config_t* config) { return overridden({}, config, Fallback::environment); }

Settings derive_settings(Settings parent, const comm_config_t* config) {
    parent.name.clear();
    return overridden(std::move(parent), config, Fallback::none);
}

Settings read_bootstrap_settings(const comm_config_t* config) {
    const comm_config_t current = current_layout(config);
    Settings settings;
    for (const Setting& setting : table) {
        try {
            apply(setting, current, Fallback::environment, settings);
        } catch (const Error&) {
            if (setting.member == &C::root) throw;
        }
    }
    return settings;
}

std::vector<std::string_view> setting_names() {
    std::vector<std::string_view> names;
    names.reserve(table.size());
    for (const Setting& setting : table) names.emplace_back(setting.variable);
    return names;
}

}  // namespace comm
