#include "lib/net/connector.hpp"

#include <system_error>

#include "lib/base/hash.hpp"
#include "lib/net/interfaces.hpp"
#include "lib/net/socket.hpp"

namespace comm {
namespace {

constexpr size_t most_unidentified = 256;
constexpr Duration time_to_identify = 100ms;  // while that many wait
constexpr Duration address_head_start = 100ms;
constexpr int most_resets = 10;

// Half a second in all. The first is none, since a dial to a process that is just dying is reset too.
Duration pause_after(int resets) { return ((1 << resets) / 2) * 1ms; }

Connector::Result failure_of(int peer, const Dialer& dialer) {
    std::string text;
    bool refused = false;
    bool unreachable = false;
    for (const Dialer::Target& target : dialer.targets()) {
        if (target.error == 0) continue;  // this process had no socket for it
        // A reset proves no exit, since a peer that is short of descriptors closes connections too.
        // An address with no route from here says nothing about the peer either way.
        refused |= target.error == ECONNREFUSED;
        unreachable |= target.error == ETIMEDOUT || target.error == EHOSTUNREACH;
        text += fmt::format("{}port {} at {}: {}", text.empty() ? "cannot connect to " : "; ", target.port,
                            target.address.text(), std::generic_category().message(target.error));
    }
    if (text.empty()) text = "it has no address that another host can use (see COMM_SOCKET_IFNAME)";
    return {peer, {}, text, refused && !unreachable};
}

}  // namespace

PeerHello PeerHello::answer() const { return {.token = mix(token, version), .key = key, .from = to, .to = from}; }

const char* PeerHello::fault(uint64_t job_token, int self, size_t size) const {
    if (version != wire_version) return "it speaks another wire version";
    if (token != job_token) return "it belongs to another job";
    if (to != static_cast<uint32_t>(self) || from >= size || from == to) return "it meant another rank";
    return nullptr;
}

Connector::Connector(const Settings& settings, const Log& log)
    : log_(log), keep_alive_(settings.keep_alive), acceptor_(listen_in(settings.port_range), time_to_identify) {
    for (const InterfaceAddress& own : local_addresses(settings.socket_ifname)) own_addresses_.push_back(own.address);
}

uint16_t Connector::port() const { return port_of(acceptor_.listener()); }

void Connector::identify_as(int self, uint64_t token) {
    self_ = self;
    token_ = token;
}

void Connector::add_peer(std::span<const Address> addresses, uint16_t port, bool local) {
    peers_.push_back({addresses_to_dial(addresses, own_addresses_, local), port});
}

Dialer Connector::dialer_for(int peer, uint64_t key) const {
    const PeerHello hello{wire_version, token_, key, static_cast<uint32_t>(self_), static_cast<uint32_t>(peer)};
    Dialer dialer({.hello = hello.encode(),
                   .answer = hello.answer().encode(),
                   .head_start = address_head_start,
                   .keep_alive = key == control_key ? std::optional(keep_alive_) : std::nullopt});
    for (const Address& address : peers_[hello.to].candidates) dialer.add(address, peers_[hello.to].port);
    return dialer;
}

void Connector::dial(int peer, uint64_t key) {
    expect(key);
    outgoing_.push_back({peer, key, dialer_for(peer, key)});
}

std::optional<Connector::Result> Connector::take(uint64_t key) {
    const auto oldest = results_.lower_bound(key);
    if (oldest == results_.end() || oldest->first != key) return {};
    return std::move(results_.extract(oldest).mapped());
}

void Connector::forget(uint64_t key, std::optional<int> peer) {
    const auto matches = [&](uint64_t its_key, int its_peer) { return its_key == key && (!peer || its_peer == *peer); };
    std::erase_if(outgoing_, [&](const Outgoing& one) { return matches(one.key, one.peer); });
    std::erase_if(incoming_, [&](const Incoming& one) { return matches(one.key, one.peer); });
    std::erase_if(results_, [&](const auto& one) { return matches(one.first, one.second.peer); });
    expected_.erase(key);
}

// A second result with a link's key comes from a dial that started over, so the first is dead.
void Connector::keep(uint64_t key, Result result) {
    if (key != control_key) results_.erase(key);
    if (key == control_key || expected_.contains(key)) results_.emplace(key, std::move(result));
}

bool Connector::connecting(int peer, uint64_t key) const {
    const auto matches = [&](const auto& one) { return one.peer == peer && one.key == key; };
    return std::ranges::any_of(outgoing_, matches) || std::ranges::any_of(incoming_, matches);
}

void Connector::watch(Poller& poller) {
    acceptor_.watch(poller, most_unidentified);
    for (const Incoming& one : incoming_) one.connection.watch(poller);
    for (const Outgoing& dial : outgoing_) {
        if (dial.confirmed) {
            dial.confirmed.watch(poller);
        } else {
            dial.dialer.watch(poller);
            if (dial.retry_at || dial.dialer.failed()) poller.wake_by(dial.retry_at.value_or(Clock::now()));
        }
    }
}

void Connector::serve(const Poller& poller) {
    std::erase_if(incoming_, [&](Incoming& one) { return one.connection.ready(poller) && read_confirmation(one); });
    for (auto dial = outgoing_.begin(); dial != outgoing_.end();) {
        dial = advance(*dial, poller) ? outgoing_.erase(dial) : std::next(dial);
    }
    try {
        acceptor_.serve(poller, [this](Connection& connection) { return read_hello(connection); });
    } catch (const Error&) {
        if (acceptor_.unidentified() == 0) throw;  // otherwise closing those may yet free a descriptor
    }
}

void Connector::close() noexcept {
    acceptor_ = {{}, time_to_identify};
    outgoing_.clear();
    incoming_.clear();
    results_.clear();
}

bool Connector::advance(Outgoing& dial, const Poller& poller) {
    if (dial.confirmed) return dial.confirmed.ready(poller) && read_acknowledgement(dial);
    if (dial.retry_at && Clock::now() >= *dial.retry_at) {
        dial.retry_at.reset();
        dial.dialer.retry();
    }
    if (Dialer::Target* const target = dial.dialer.serve(poller)) {
        peers_[static_cast<size_t>(dial.peer)].candidates = {target->address};
        dial.confirmed = std::move(target->connection);
        dial.confirmed.send(Message(1));
        dial.dialer = dialer_for(dial.peer, dial.key);  // ends the other attempts, and is ready for a reset
        return false;
    }
    if (!dial.retry_at && dial.resets < most_resets && dial.dialer.was_reset()) {
        dial.retry_at = Clock::now() + pause_after(dial.resets++);
    }
    const bool exited = refused_by_its_host(dial);
    if (!exited && (dial.retry_at || !dial.dialer.failed())) return false;
    Result failure = failure_of(dial.peer, dial.dialer);
    failure.refused |= exited;
    keep(dial.key, std::move(failure));
    return true;
}

// Then there is no need to wait for its other addresses, of which one may swallow packets.
bool Connector::refused_by_its_host(const Outgoing& dial) const {
    return std::ranges::any_of(dial.dialer.targets(), [&](const Dialer::Target& target) {
        return target.error == ECONNREFUSED && target.address == peers_[static_cast<size_t>(dial.peer)].source;
    });
}

bool Connector::read_acknowledgement(Outgoing& dial) {
    try {
        if (!dial.confirmed.receive(1)) return false;
        keep(dial.key, {dial.peer, std::move(dial.confirmed)});
    } catch (const Error& error) {
        dial.confirmed = {};
        if (dial.resets++ < most_resets) return false;
        keep(dial.key, {dial.peer, {}, fmt::format("every connection to it ends at once: {}", error.what())});
    }
    return true;
}

bool Connector::read_hello(Connection& connection) {
    const char* fault = nullptr;
    try {
        const std::optional<Message> message = connection.receive(kib);
        if (!message) return false;
        const auto hello = open_hello(*message).get<PeerHello>();
        fault = hello.fault(token_, self_, peers_.size());
        if (fault == nullptr) {
            if (hello.key == control_key) keep_alive(connection.socket(), keep_alive_);
            connection.send(hello.answer().encode());
            incoming_.push_back({static_cast<int>(hello.from), hello.key, std::move(connection)});
        }
    } catch (const Error& error) {
        if (error.status() != COMM_ERR_PEER_LOST) fault = "it does not speak libcomm's protocol";
    }
    if (fault != nullptr) log_(LogLevel::info, "refused a connection: {}", fault);
    return true;
}

bool Connector::read_confirmation(Incoming& incoming) {
    try {
        if (!incoming.connection.receive(1)) return false;
        incoming.connection.send(Message(1));  // the acknowledgement
        if (const std::optional<Address> source = peer_of(incoming.connection.socket())) {
            peers_[static_cast<size_t>(incoming.peer)].source = source;
        }
        keep(incoming.key, {incoming.peer, std::move(incoming.connection)});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the peer got through on another address, or starts over
    }
    return true;
}

}  // namespace comm
