#include "lib/job/peer_table.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "lib/base/hash.hpp"
#include "lib/base/ignored_settings.hpp"
#include "lib/base/system.hpp"
#include "lib/net/interfaces.hpp"

namespace comm {
namespace {

template <size_t N>
void set_text(std::array<char, N>& field, std::string_view text) {
    field = {};
    text.copy(field.data(), N - 1);
}

template <size_t N>
std::string_view text_of(const std::array<char, N>& field) {
    return {field.begin(), std::ranges::find(field, '\0')};
}

std::vector<PeerInfoEnvelope> exchange(int size, const Allgather& allgather, Duration timeout,
                                       const PeerInfoEnvelope& mine) {
    std::vector<PeerInfoEnvelope> all(static_cast<size_t>(size));
    allgather(bytes_of(mine), std::as_writable_bytes(std::span(all)), timeout);
    return all;
}

PeerInfo unwrap(const PeerInfoEnvelope& envelope, size_t rank) {
    if (envelope.version != wire_version) {
        throw Error(COMM_ERR_MISMATCH, "rank {} speaks wire version {} and this rank {}: use one libcomm on all hosts",
                    rank, envelope.version, wire_version);
    }
    if (envelope.status != COMM_OK) {
        const bool known = envelope.status > COMM_OK && envelope.status <= COMM_ERR_UNSUPPORTED;
        throw Error(known ? static_cast<comm_status_t>(envelope.status) : COMM_ERR_SYSTEM, "rank {} {}", rank,
                    text_of(envelope.contents));
    }
    return load<PeerInfo>(bytes_of(envelope.contents));
}

}  // namespace

uint16_t transport_code(std::string_view name) { return static_cast<uint16_t>(hash(name) % UINT16_MAX + 1); }

AgreedSettings AgreedSettings::of(const Settings& settings) {
    AgreedSettings agreed;
    set_text(agreed.algorithm, settings.algorithm);
    agreed.reproducible = settings.reproducible ? 1 : 0;
    return agreed;
}

std::string AgreedSettings::difference(std::string_view rank, const AgreedSettings& other,
                                       std::string_view other_rank) const {
    const auto say = [&](const char* name, const auto& ours, const auto& theirs) {
        return fmt::format(R"({} is "{}" on {} but "{}" on {}: set it alike on every rank)", name, ours, rank, theirs,
                           other_rank);
    };
    return reproducible != other.reproducible ? say("COMM_REPRODUCIBLE", reproducible, other.reproducible)
                                              : say("COMM_ALGORITHM", text_of(algorithm), text_of(other.algorithm));
}

PeerInfo PeerInfo::of_process(const Settings& settings) {
    ProcessInfo member{};
    member.network = network_identity();
    member.host = mix(member.network, hash(settings.host_id));
    member.pid = static_cast<uint32_t>(getpid());
    set_text(member.host_name, host_name());
    member.addresses = offered_addresses(settings.socket_ifname);
    return {member, random_number(), AgreedSettings::of(settings), CpuLimits::own(machine_identity()), {},
            {},     settings.device};
}

PeerInfoEnvelope PeerInfoEnvelope::of(const Error& failure) {
    PeerInfoEnvelope envelope{wire_version, failure.status(), {}};
    set_text(envelope.contents, failure.what());
    return envelope;
}

void add_meeting_addresses(MutableBytes all, std::span<const Address> met_on, const NameList& interfaces) {
    std::optional<std::vector<Address>> allowed;
    // Ranks often meet on a network that COMM_SOCKET_IFNAME is there to keep them off.
    const auto may_use = [&](const Address& address) {
        if (interfaces.entries.empty() || address.needs_scope()) return true;
        if (!allowed) allowed = own_addresses(interfaces);
        return std::ranges::count(*allowed, source_for(address).value_or(Address{})) != 0;
    };
    std::map<Address::Octets, bool> usable;
    for (size_t rank = 0; rank < met_on.size(); ++rank) {
        const Address& address = met_on[rank];
        const MutableBytes place = all.subspan(rank * sizeof(PeerInfoEnvelope));
        auto envelope = load<PeerInfoEnvelope>(place);
        if (envelope.version != wire_version || envelope.status != COMM_OK) return;
        const auto [verdict, is_new] = usable.try_emplace(address.octets);
        if (is_new) verdict->second = !address.is_loopback() && may_use(address);
        if (!verdict->second) continue;
        auto info = load<PeerInfo>(bytes_of(envelope.contents));
        info.member.addresses.force(address);
        copy_bytes(mutable_bytes_of(envelope.contents), bytes_of(info));
        copy_bytes(place, bytes_of(envelope));
    }
}

PeerTable exchange_peer_info(int rank, int size, const Allgather& allgather, Duration timeout, const PeerInfo& info) {
    const IgnoredSettings ignored;
    if (rank == 0) ignored.warn_once(rank, false);  // before the wait, which may be their doing
    PeerInfo told = info;
    told.ignored_settings = ignored.digest();
    PeerInfoEnvelope mine{wire_version, COMM_OK, {}};
    copy_bytes(mutable_bytes_of(mine.contents), bytes_of(told));
    std::vector<PeerInfo> infos;
    for (const PeerInfoEnvelope& envelope : exchange(size, allgather, timeout, mine))
        infos.push_back(unwrap(envelope, infos.size()));
    if (infos[static_cast<size_t>(rank)].token != info.token) {
        throw Error(COMM_ERR_ARGUMENT, "the bootstrap's allgather did not put this rank's bytes at rank {}", rank);
    }
    const auto first_alike = std::ranges::find(infos, told.ignored_settings, &PeerInfo::ignored_settings);
    ignored.warn_once(rank, first_alike - infos.begin() < rank);

    PeerTable peer_table{.token = infos.front().token, .members = {}};
    peer_table.members.reserve(infos.size());
    for (const PeerInfo& one : infos) {
        if (one.agreed != infos.front().agreed) {
            throw Error(COMM_ERR_MISMATCH, "{}",
                        infos.front().agreed.difference("rank 0", one.agreed,
                                                        fmt::format("rank {}", peer_table.members.size())));
        }
        peer_table.members.push_back(one.member);
        peer_table.members.back().host_name.back() = '\0';
        peer_table.near = worse(peer_table.near, one.near);
        peer_table.far = worse(peer_table.far, one.far);
        peer_table.any_gpu |= one.device >= 0;
        peer_table.join_ports.push_back(one.join_port);
    }
    std::vector<CpuLimits> limits(infos.size());
    std::ranges::transform(infos, limits.begin(), &PeerInfo::cpu);
    const std::vector<int> crowding = crowding_of(limits);
    peer_table.crowding = std::ranges::max(crowding);
    peer_table.crowded_here = crowding[static_cast<size_t>(rank)] > 1;
    return peer_table;
}

void announce_failure(int size, const Allgather& allgather, Duration timeout, const Error& failure) {
    const Error told(failure.status(), "({}, pid {}) failed in init: {}", host_name(), getpid(), failure.what());
    try {
        exchange(size, allgather, timeout, PeerInfoEnvelope::of(told));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller reports the failure that came first
    }
}

}  // namespace comm
