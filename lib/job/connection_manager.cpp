#include "lib/job/connection_manager.hpp"

#include <algorithm>

#include "lib/base/hash.hpp"

namespace comm {
namespace {

using Stage = LinkSetup::Stage;

constexpr Duration longest_proof = 30s;

bool offers(const ProcessInfo& member, const Transport& transport) {
    return std::ranges::find(member.transports, transport_code(transport.name())) != member.transports.end();
}

}  // namespace

ConnectionManager::ConnectionManager(const CommInfo& info, const Doorbell& on_ready)
    : info_(info), on_ready_(on_ready), slots_(2 * info.members.size()) {}

// In the order that the lower rank prefers, so that both ends agree.
std::vector<Transport*> ConnectionManager::common_transports(int peer) const {
    std::vector<Transport*> common;
    for (const uint16_t code : info_.process_of(std::min(peer, info_.rank)).transports) {
        for (const std::unique_ptr<Transport>& transport : info_.job->transports()) {
            if (transport_code(transport->name()) == code && offers(info_.process_of(peer), *transport) &&
                (info_.is_local(peer) || transport->crosses_hosts())) {
                common.push_back(transport.get());
            }
        }
    }
    return common;
}

// Why this rank's transports ahead of `chosen` were never tried with the peer.
std::string ConnectionManager::passed_over(int peer, const Transport* chosen) const {
    const std::vector<Transport*> common = common_transports(peer);
    std::string reasons;
    for (const std::unique_ptr<Transport>& transport : info_.job->transports()) {
        if (transport.get() == chosen) break;
        if (std::ranges::find(common, transport.get()) != common.end()) continue;
        reasons += fmt::format("; {}: rank {} {}", transport->name(), peer,
                               offers(info_.process_of(peer), *transport) ? "is on another host" : "does not offer it");
    }
    return reasons;
}

const char* ConnectionManager::transport_to(int peer) const {
    if (peer == info_.rank) return "self";
    if (const auto made = made_.lower_bound({peer, Lane::collectives});
        made != made_.end() && made->first.first == peer) {
        return made->second.transport->name();
    }
    const std::vector<Transport*> common = common_transports(peer);
    return common.empty() ? "none" : common.front()->name();
}

void ConnectionManager::want(Lane lane, int peer) {
    if (!made_.contains({peer, lane}) && attempts_.try_emplace({peer, lane}).second) info_.job->wake();
}

void ConnectionManager::on_setup(int peer, const LinkSetup& setup) {
    const Key key{peer, setup.lane};
    if (made_.contains(key)) return;
    Attempt& attempt = attempts_[key];
    prepare(key, attempt);
    if (attempt.handshake && setup.attempt == attempt.index) follow(key, attempt, setup);  // unless it has failed here
    // An end's own failure may only echo its peer's death or broken communicator, so the peer declares the last one.
    if (setup.stage == Stage::failed && size_t{setup.attempt} + 1 == common_transports(peer).size()) {
        throw no_link(COMM_ERR_SYSTEM, peer, attempt);
    }
}

void ConnectionManager::follow(const Key& key, Attempt& attempt, const LinkSetup& setup) {
    switch (setup.stage) {
    case Stage::prepared:
        return try_stage(key, attempt, [&] {
            attempt.handshake->connect(setup.detail);
            send_stage(key, attempt, Stage::connected);
        });
    case Stage::connected: attempt.proving_since = Clock::now(); return;
    case Stage::proven: attempt.proven_by_peer = true; return;
    case Stage::failed: return give_up(key, attempt, key.first, Reader(setup.detail).get_text());
    }
}

Error ConnectionManager::no_link(comm_status_t status, int peer, const Attempt& attempt) const {
    return {status, "no entry of COMM_TRANSPORTS links it with {}{}{}", info_.describe(peer),
            passed_over(peer, nullptr), attempt.reasons};
}

void ConnectionManager::tick(Poller& poller) {
    for (auto next = attempts_.begin(); next != attempts_.end();) {
        auto& [key, attempt] = *next;
        const bool made = prove(key, attempt);
        if (!made) prepare(key, attempt);
        if (!made && attempt.proving_since && !attempt.link) poller.wake_by(Clock::now() + 1ms);
        next = made ? attempts_.erase(next) : std::next(next);
    }
}

// Leaves the attempt with a handshake, on its present transport or a later one, unless all have failed.
void ConnectionManager::prepare(const Key& key, Attempt& attempt) {
    const int peer = key.first;
    while (!attempt.handshake) {
        const std::vector<Transport*> common = common_transports(peer);
        if (common.empty()) throw no_link(COMM_ERR_UNSUPPORTED, peer, attempt);
        if (attempt.index == common.size()) return;
        uint64_t secret = mix(info_.job->peer_table().token, info_.id);
        for (const int part : {std::min(peer, info_.rank), std::max(peer, info_.rank), static_cast<int>(key.second),
                               int{attempt.index}}) {
            secret = mix(secret, static_cast<uint64_t>(part));
        }
        try_stage(key, attempt, [&] {
            attempt.handshake = common[attempt.index]->prepare({info_.member_of(peer), info_.rank < peer, secret});
            send_stage(key, attempt, Stage::prepared, attempt.handshake->address());
        });
    }
}

// Says whether both ends have proved the link, which is then handed to the communicator.
bool ConnectionManager::prove(const Key& key, Attempt& attempt) {
    if (attempt.proving_since && !attempt.link) {
        const Time deadline = *attempt.proving_since + longest_proof;
        try_stage(key, attempt, [&] {
            attempt.link = attempt.handshake->prove();
            if (attempt.link) return send_stage(key, attempt, Stage::proven);
            if (Clock::now() > deadline) throw Error(COMM_ERR_TIMEOUT, "the first write did not get through");
        });
    }
    if (!attempt.link || !attempt.proven_by_peer) return false;

    const auto [peer, lane] = key;
    const Transport* const transport = common_transports(peer)[attempt.index];
    info_.log(attempt.reasons.empty() ? LogLevel::info : LogLevel::warn, "using {} to {}{}{}", transport->name(),
              info_.describe(peer), passed_over(peer, transport), attempt.reasons);
    Link* const link = attempt.link.get();
    made_.emplace(key, Made{std::move(attempt.link), transport});
    find(lane, peer).link.store(link, std::memory_order_release);
    on_ready_.ring();
    return true;
}

template <class Action>
void ConnectionManager::try_stage(const Key& key, Attempt& attempt, Action action) {
    try {
        action();
    } catch (const Error& error) {
        send_stage(key, attempt, Stage::failed, Writer().put_text(error.what()).message());
        give_up(key, attempt, info_.rank, error.what());
    }
}

void ConnectionManager::give_up(const Key& key, Attempt& attempt, int failed_on, std::string_view reason) const {
    Attempt next;
    next.index = attempt.index + 1;
    next.reasons = fmt::format("{}; {} failed on rank {}: {}", attempt.reasons,
                               common_transports(key.first)[attempt.index]->name(), failed_on, reason);
    attempt = std::move(next);
}

void ConnectionManager::send_stage(const Key& key, const Attempt& attempt, Stage stage, Message detail) const {
    info_.send(key.first, LinkSetup{key.second, attempt.index, stage, std::move(detail)});
}

std::vector<int> ConnectionManager::undelivered() const {
    std::vector<int> peers;
    for (const auto& [key, made] : made_) {
        try {
            if (!made.link->delivered()) peers.push_back(key.first);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a peer that lacks something will say so
        }
    }
    return peers;
}

void ConnectionManager::halt() noexcept {
    attempts_.clear();
    for (const auto& [key, made] : made_) made.link->halt();
}

}  // namespace comm
