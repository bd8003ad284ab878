// What ranks tell each other at init: one PeerInfo each.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "lib/base/error.hpp"
#include "lib/base/settings.hpp"
#include "lib/base/wire.hpp"
#include "lib/job/crowding.hpp"
#include "lib/net/address_list.hpp"
#include "lib/topology/topology.hpp"

namespace comm {

using Allgather = std::function<void(Bytes mine, MutableBytes all, Duration timeout)>;

// A transport's name as a number that is never 0.
uint16_t transport_code(std::string_view name);

// A process of the job, as every other remembers it.
struct ProcessInfo {
    uint64_t host;     // equal where ranks can share memory
    uint64_t network;  // equal where ranks share a loopback interface
    uint32_t pid;
    uint16_t port;
    std::array<uint16_t, 6> transports;  // by preference, ended by 0
    std::array<char, 50> host_name;
    AddressList addresses;
};

// The settings on which a communicator's ranks must agree.
struct AgreedSettings {
    std::array<char, 31> algorithm{};
    uint8_t reproducible = 0;

    static AgreedSettings of(const Settings& settings);
    bool operator==(const AgreedSettings&) const = default;
    // The message for two that differ, with the ranks that have them.
    [[nodiscard]] std::string difference(std::string_view rank, const AgreedSettings& other,
                                         std::string_view other_rank) const;
};

struct PeerInfo {
    ProcessInfo member;
    uint64_t token;  // rank 0's becomes the job's
    AgreedSettings agreed;
    CpuLimits cpu;
    LinkCost near;
    LinkCost far;
    int32_t device;                 // of the first communicator
    uint32_t ignored_settings = 0;  // their digest
    uint16_t join_port = 0;         // where newcomers wait, or 0 without a job file

    // All but the port, the transports and their costs.
    static PeerInfo of_process(const Settings& settings);
};

// The same size in every wire version, so that ranks of two versions can still tell each other so.
struct PeerInfoEnvelope {
    uint32_t version;
    int32_t status;
    std::array<char, 376> contents;  // a PeerInfo, or why the rank has none

    // Its text follows the rank's number.
    static PeerInfoEnvelope of(const Error& failure);
};
static_assert(sizeof(PeerInfo) <= sizeof PeerInfoEnvelope::contents);

// What every rank's PeerInfo says, taken together.
struct PeerTable {
    uint64_t token = 0;
    std::vector<ProcessInfo> members;
    std::vector<uint16_t> join_ports = {};
    LinkCost near{};
    LinkCost far{};
    int crowding = 1;
    bool crowded_here = false;
    bool any_gpu = false;  // in the job's first communicator

    [[nodiscard]] const ProcessInfo& operator[](int member) const { return members[static_cast<size_t>(member)]; }
    [[nodiscard]] uint16_t join_port(int member) const { return join_ports[static_cast<size_t>(member)]; }
};

// Adds to each rank's addresses, in what an allgather has brought, the one on which the bootstrap met it.
void add_meeting_addresses(MutableBytes all, std::span<const Address> met_on, const NameList& interfaces);

// If any rank brought a failure, or their settings disagree, every rank throws. Of the ranks that have the same
// ignored settings, the first warns of them.
PeerTable exchange_peer_info(int rank, int size, const Allgather& allgather, Duration timeout, const PeerInfo& info);
// Takes the place of `exchange_peer_info` on a rank that cannot go on.
void announce_failure(int size, const Allgather& allgather, Duration timeout, const Error& failure);

}  // namespace comm
