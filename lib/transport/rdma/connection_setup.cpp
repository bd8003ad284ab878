#include "lib/transport/rdma/connection_setup.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "lib/base/system.hpp"

namespace comm::rdma {
namespace {

constexpr size_t most_pairs_per_rail = 9;

// One port of an offer.
struct Offered {
    PortAddress address;
    uint64_t probe_address;
    uint32_t probe_key;
    std::vector<Endpoint> pairs;
};

std::vector<Offered> read_offer(Bytes offer) {
    std::vector<Offered> ports;
    for (Reader reader(offer); !reader.rest().empty();) {
        Offered port{reader.get<PortAddress>(), reader.get<uint64_t>(), reader.get<uint32_t>(), {}};
        const size_t count = reader.get<uint8_t>();
        if (ports.size() == most_rails || count < 2 || count > most_pairs_per_rail) {
            throw Error(COMM_ERR_SYSTEM, "a peer's offer of RDMA ports is malformed");
        }
        while (port.pairs.size() < count) port.pairs.push_back(reader.get<Endpoint>());
        ports.push_back(std::move(port));
    }
    return ports;
}

// Runs an action without the lock.
template <class Action>
auto unlocked(Worker::Lock& lock, Action action) {
    lock.unlock();
    const OnExit relock([&] { lock.lock(); });
    return action();
}

}  // namespace

ConnectionSetup::ConnectionSetup(const TransportContext& context)
    : rank_(context.rank), wake_control_(context.wake_control), worker_(context, [this](Connection& connection) {
          failed_.push_back(connection.shared_from_this());
          doorbell_.ring();
      }) {}

ConnectionSetup::~ConnectionSetup() {
    {
        const Worker::Lock lock = worker_.lock();
        stopping_ = true;
    }
    doorbell_.ring();
    if (thread_.joinable()) thread_.join();
}

void ConnectionSetup::want(int member) {
    const auto found = peers_.find(member);
    if (found == peers_.end()) return begin(member, 1);
    if (const Connection& present = *found->second.connection; present.failure) begin(member, present.generation + 1);
}

void ConnectionSetup::begin(int member, uint32_t generation) {
    if (!thread_.joinable()) thread_ = start_thread("comm-rdma", [this] { run(); });
    auto connection = std::make_shared<Connection>(member, generation);
    due_.push_back(member);
    Peer& peer = peers_[member];
    if (peer.connection) {
        worker_.fail(*peer.connection, Error(COMM_ERR_ABORTED, "the peer has replaced the connection"));
        connection->with_spares = peer.connection->with_spares || peer.connection->unanswered();
        connection->expected_rails = peer.connection->expected_rails;
    }
    peer = {std::move(connection)};
    doorbell_.ring();
}

void ConnectionSetup::send(const Connection& connection, Stage stage, const Writer& detail) {
    outgoing_.emplace_back(connection.member,
                           Writer().put(connection.generation).put(stage).append(detail.message()).message());
    wake_control_();
}

std::vector<std::pair<int, Message>> ConnectionSetup::take_messages() {
    const Worker::Lock lock = worker_.lock();
    return std::exchange(outgoing_, {});
}

Transport::Rails ConnectionSetup::rails_to(int member) {
    const Worker::Lock lock = worker_.lock();
    if (!peers_.contains(member)) return {};
    const Connection& connection = *find(member);
    if (connection.failure || !connection.proven) return {};
    return {static_cast<size_t>(std::popcount(connection.hopeful_rails())), connection.expected_rails};
}

void ConnectionSetup::on_message(int member, Bytes message) {
    Reader reader(message);
    const auto generation = reader.get<uint32_t>();
    const auto stage = static_cast<Stage>(reader.get<uint8_t>());
    const Worker::Lock lock = worker_.lock();
    if (!peers_.contains(member) || generation > find(member)->generation) begin(member, generation);
    Peer& peer = peers_.at(member);
    Connection& connection = *peer.connection;
    if (generation != connection.generation || connection.failure) return;
    if (stage == Stage::offer) {
        peer.peer_offer.emplace(reader.rest().begin(), reader.rest().end());
    } else if (stage == Stage::ready) {
        peer.peer_ready = reader.get<RailMask>();
    } else {
        const auto status =
            static_cast<comm_status_t>(std::clamp<int>(reader.get<uint8_t>(), COMM_OK + 1, COMM_ERR_UNSUPPORTED));
        worker_.fail(connection, Error(status, "at the peer, {}", reader.get_text()));
        connection.failed_here = false;
    }
    due_.push_back(member);
    doorbell_.ring();
}

// The thread

void ConnectionSetup::run() {
    std::set<Device*> devices;
    for (const Port& port : worker_.ports()) devices.insert(port.device.get());
    Worker::Lock lock = worker_.lock();
    for (Poller poller; !stopping_; poller.reset()) {
        try {
            stop_failed();
            if (!due_.empty()) {
                const int member = due_.front();
                due_.pop_front();
                advance(lock, member);
                poller.wake_by(Clock::now());
            }
            poller.watch(doorbell_.descriptor(), POLLIN);
            for (const Device* device : devices) poller.watch(device->context()->async_fd, POLLIN);
            unlocked(lock, [&] { poller.wait(); });
            if (poller.ready(doorbell_.descriptor())) doorbell_.clear();
            // The descriptor of a device that is gone stays readable.
            std::erase_if(devices, [&](Device* device) {
                return poller.ready(device->context()->async_fd) && !take_events(*device);
            });
        } catch (...) {  // out of memory: what was due stays so
            unlocked(lock, [] { std::this_thread::sleep_for(10ms); });
        }
    }
}

void ConnectionSetup::stop_failed() {
    for (; !failed_.empty(); failed_.pop_front()) {
        Connection& connection = *failed_.front();
        worker_.stop(connection);
        if (connection.failed_here) {
            const Error& error = *connection.failure;
            send(connection, Stage::failed, Writer().put(static_cast<uint8_t>(error.status())).put_text(error.what()));
        }
        if (Peer& peer = peers_.at(connection.member); peer.connection.get() == &connection) peer.offered.reset();
        ++failures_;
        wake_control_();
    }
}

void ConnectionSetup::advance(Worker::Lock& lock, int member) {
    Peer& peer = peers_.at(member);
    const std::shared_ptr<Connection> connection = peer.connection;
    try {
        if (!connection->failure && !peer.offered) offer(lock, peer);
        if (!connection->failure && peer.peer_offer && !peer.connected) connect(lock, peer);
        if (!connection->failure && peer.connected && peer.peer_ready && !connection->probing_since) {
            probe(*connection, *peer.peer_ready);
        }
    } catch (...) {
        worker_.fail(*connection, current_error());
    }
}

ConnectionSetup::Candidate ConnectionSetup::make_candidate(size_t port) {
    std::optional<Port> now;
    try {
        if (const Worker::Lock lock = worker_.lock(); worker_.state_of(port).fatal)
            throw Error(*worker_.state_of(port).fatal);
        now = refresh(worker_.ports()[port], worker_.settings());
    } catch (const Error& error) {
        throw Error(COMM_ERR_PEER_LOST, "{}", error.what());  // which may pass
    }
    flusher_.mend(port);
    Candidate candidate{port, {}};
    candidate.pairs.push_back(worker_.make_pair(*now, QueuePair::Role::messages));
    for (int i = 0; i < worker_.settings().ib_qps_per_rail; ++i) {
        candidate.pairs.push_back(worker_.make_pair(*now, QueuePair::Role::bulk));
    }
    return candidate;
}

// The ports that work now, or else the first spare that does.
std::vector<ConnectionSetup::Candidate> ConnectionSetup::make_candidates(bool with_spares) {
    std::vector<Candidate> candidates;
    std::optional<Error> first_error;
    for (size_t port = 0; port < worker_.ports().size(); ++port) {
        if (candidates.size() == most_rails || (worker_.ports()[port].spare && !with_spares && !candidates.empty()))
            break;
        try {
            candidates.push_back(make_candidate(port));
        } catch (const Error& error) {
            worker_.log()(LogLevel::info, "{}; a link goes without that rail", error.what());
            if (!first_error) first_error = error;
        }
    }
    if (candidates.empty()) throw Error(*first_error);
    return candidates;
}

void ConnectionSetup::offer(Worker::Lock& lock, Peer& peer) {
    const std::shared_ptr<Connection> connection = peer.connection;
    std::vector<Candidate> candidates = unlocked(lock, [&] { return make_candidates(connection->with_spares); });
    if (connection->failure) return;
    Writer offer;
    for (const Candidate& candidate : candidates) {
        const QueuePair& first = *candidate.pairs.front();
        offer.put(first.port().address).put(address_of(worker_.pools().probe.get())).put(first.queues().pools().rkey);
        offer.put(static_cast<uint8_t>(candidate.pairs.size()));
        for (const auto& pair : candidate.pairs) offer.put(pair->endpoint());
    }
    peer.offered = std::move(candidates);
    send(*connection, Stage::offer, offer);
}

void ConnectionSetup::connect(Worker::Lock& lock, Peer& peer) {
    const std::shared_ptr<Connection> connection = peer.connection;
    std::vector<Candidate> ours = std::exchange(*peer.offered, {});
    const std::vector<Offered> theirs = read_offer(*peer.peer_offer);
    std::vector<PortAddress> here(ours.size());
    std::vector<PortAddress> there(theirs.size());
    std::ranges::transform(ours, here.begin(), [](const Candidate& one) { return one.pairs.front()->port().address; });
    std::ranges::transform(theirs, there.begin(), &Offered::address);
    const bool leads = rank_ < connection->member;

    std::vector<Connection::Rail> rails;
    std::vector<Connection::Pair> pairs;
    unlocked(lock, [&] {
        for (const Match& match : leads ? match_ports(here, there) : match_ports(there, here)) {
            Candidate& own = ours[leads ? match.leader : match.follower];
            const Offered& other = theirs[leads ? match.follower : match.leader];
            rails.push_back({own.port, &own.pairs.front()->queues(), other.probe_address, other.probe_key});
            std::optional<Error> failure;
            for (size_t i = pairs.empty() ? 0 : 1; i < std::min(own.pairs.size(), other.pairs.size()); ++i) {
                try {
                    if (!failure) own.pairs[i]->connect(other.address, other.pairs[i], worker_.settings());
                } catch (const Error& error) {
                    failure = error;
                }
                if (failure) own.pairs[i]->fail(*failure);
                pairs.push_back({std::move(own.pairs[i]), rails.size() - 1, connection.get()});
            }
        }
        ours.clear();
    });
    if (connection->failure) return;
    if (rails.empty()) {
        throw Error(COMM_ERR_SYSTEM,
                    "the two ranks have no RDMA ports of one link layer and IP version (check COMM_IB_HCA and "
                    "COMM_IB_GID_INDEX)");
    }
    if (!connection->with_spares) connection->expected_rails = std::max(connection->expected_rails, rails.size());
    connection->rails = std::move(rails);
    connection->pairs = std::move(pairs);
    if (connection->hopeful_rails() == 0) {
        for (const Connection::Rail& rail : connection->rails) worker_.state_of(rail.port).unanswered = true;
        throw Error(*connection->pairs.back().queue->failure());
    }
    RailMask ready = connection->all_rails();
    for (Connection::Pair& pair : connection->pairs) {
        worker_.adopt(*pair.queue, connection->rails[pair.rail].port, &pair);
        if (!pair.queue->failure()) continue;
        if ((ready >> pair.rail & 1) != 0)
            worker_.log()(LogLevel::warn, "{}; a link goes without that rail", pair.queue->failure()->what());
        ready &= static_cast<RailMask>(~(1U << pair.rail));
    }
    peer.connected = true;
    peer.peer_offer.reset();
    send(*connection, Stage::ready, Writer().put(ready));
}

void ConnectionSetup::probe(Connection& connection, RailMask peer_ready) {
    for (const Connection::Pair& pair : connection.pairs) {
        if ((peer_ready >> pair.rail & 1) != 0) continue;
        pair.queue->fail(Error(COMM_ERR_PEER_LOST, "the peer finds no route to {}", pair.queue->port().name()));
    }
    if (connection.hopeful_rails() == 0) throw Error(*connection.pairs.back().queue->failure());
    connection.probing_since = Clock::now();
    worker_.probe(connection);
    wake_control_();
}

}  // namespace comm::rdma
