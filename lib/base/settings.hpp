#pragma once

#include <comm/comm.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/base/log.hpp"

namespace comm {

// NCCL's list syntax: "eth,ib" takes names with those prefixes, "=eth0" exact names, "^docker" and "^=lo" all but
// those. An entry may name a port, as in "mlx5_0:1"; a rail and a plane may follow, and are ignored.
struct NameList {
    struct Entry {
        std::string name;
        std::optional<int> port;
    };
    std::string text;  // as typed, for messages
    std::vector<Entry> entries;
    bool exact = false;
    bool inverted = false;

    // An empty list takes every name.
    [[nodiscard]] bool takes(std::string_view name, std::optional<int> port = {}) const;
};

struct PortRange {
    uint16_t first = 0;  // 0: any that the kernel picks
    uint16_t last = 0;
};

struct HostAndPort {
    std::string host;
    uint16_t port = 0;
};

// The IP addresses that begin with the same bits. IPv4 is mapped into IPv6, as in a RoCE GID.
struct AddressRange {
    using Address = std::array<uint8_t, 16>;

    Address base{};
    size_t prefix_bits = 0;

    [[nodiscard]] bool contains(const Address& address) const;
};

// What lies between two PCI devices, nearest first. The names are NCCL's.
enum class PciDistance : uint8_t {
    loc,  // nothing: they are the same device
    pix,  // one PCI switch
    pxb,  // several switches
    phb,  // a processor's host bridge, within a NUMA node
    sys,  // the interconnect between NUMA nodes
};

// The ways for GPU buffers that may be tried before staging.
struct DeviceTiers {
    bool ipc = true;
    bool gpudirect = true;
};

// Every setting, with its default. docs/settings.md explains them, and a test holds it to `setting_names()`.
struct Settings {
    std::vector<std::string> transports{"shm", "rdma", "tcp"};  // names, or paths of plug-ins
    Duration timeout = std::chrono::minutes(10);
    NameList socket_ifname;
    std::optional<int> socket_streams;
    PortRange port_range;
    NameList ib_hca;
    std::optional<int> ib_gid_index;
    int ib_tc = 0;
    int ib_sl = 0;
    std::optional<uint16_t> ib_pkey;   // the key itself
    std::optional<int> ib_pkey_index;  // in its place
    int ib_timeout = 20;               // 4.096 us times two to this power
    std::optional<bool> ib_relaxed_ordering;
    std::optional<HostAndPort> root;
    std::string job_id;
    std::string host_id;
    bool reproducible = false;
    std::string algorithm;
    LogLevel debug = LogLevel::warn;
    std::string trace;
    DeviceTiers device_tiers;
    int ib_retry_count = 6;  // not NCCL's 7, which Soft-RoCE takes for "without end"
    int ib_qps_per_rail = 1;
    std::optional<bool> ib_register;  // whether large ordinary buffers are registered for the call, or copied
    std::optional<AddressRange> ib_address_range;
    PciDistance gpudirect_level = PciDistance::pxb;  // the farthest that a card may be from a GPU that it reaches
    std::string name;                                // of the communicator, in errors, logs and traces
    std::optional<bool> shm_single_copy;  // whether local peers read large ordinary buffers through the kernel
    bool hold_streams = false;            // after a failure, until this rank gives the communicator up
    std::string job_file;
    int device = COMM_CURRENT_DEVICE;

    // No user sets these. Tests do, to reach in a moment what takes a job minutes or years.
    uint64_t first_call = 0;                         // the number of init itself
    Duration warn_after = std::chrono::minutes(1);   // of a wait
    Duration keep_alive = std::chrono::seconds(50);  // after which a host that acknowledges nothing is lost
};

// The defaults, overridden by the environment, overridden by `config`, which may be null.
// A bad value throws COMM_ERR_ARGUMENT, naming the setting.
Settings read_settings(const comm_config_t* config);

// `parent`, overridden by `config`.
Settings derive_settings(Settings parent, const comm_config_t* config);

// Like `read_settings`, but a bad value keeps its default, so that its rank can still reach the others and tell them.
// Only a bad COMM_ROOT or an unreadable `config` throws.
Settings read_bootstrap_settings(const comm_config_t* config);

std::vector<std::string_view> setting_names();

}  // namespace comm
