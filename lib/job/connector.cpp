#include "lib/job/connector.hpp"

#include <system_error>

#include "lib/net/interfaces.hpp"
#include "lib/net/socket.hpp"

namespace comm {
namespace {

using namespace std::chrono_literals;

constexpr Duration head_start = 100ms;  // of each address over the next
constexpr size_t most_strangers = 256;
constexpr std::byte confirmation{1};

// A greeting or less always fits the buffer of a new connection.
void write_all(const Descriptor& socket, Bytes bytes) {
    if (write_some(socket, bytes) != bytes.size()) throw Error(COMM_ERR_PEER_LOST, "the connection is blocked");
}

}  // namespace

Connector::Connector(const Settings& settings, const Log& log, const PeerTable& peer_table)
    : log_(log), peer_table_(peer_table), keep_alive_(settings.keep_alive), listener_(listen_in(settings.port_range)) {
    for (const InterfaceAddress& own : local_addresses(settings.socket_ifname)) own_addresses_.push_back(own.address);
}

uint16_t Connector::port() const { return port_of(listener_); }

std::vector<Address> Connector::addresses_of(int member) const {
    if (const auto proven = proven_.find(member); proven != proven_.end()) return {proven->second};
    const bool same_network = peer_table_[member].network == peer_table_[peer_table_.self].network;
    const auto loopback = std::ranges::find_if(own_addresses_, &Address::is_loopback);
    const bool by_loopback = same_network && loopback != own_addresses_.end();
    std::vector<Address> addresses;
    if (by_loopback) addresses.push_back(*loopback);
    for (const Address& address : peer_table_[member].addresses) {
        // An address that this host has too, as every host has Docker's bridge, leads only back here.
        const bool own = std::ranges::find(own_addresses_, address) != own_addresses_.end();
        if (!address.empty() && (!own || (same_network && !by_loopback))) addresses.push_back(address);
    }
    return addresses;
}

void Connector::dial(int member, uint64_t key) {
    const Greeting greeting{.token = peer_table_.token,
                            .key = key,
                            .from = static_cast<uint32_t>(peer_table_.self),
                            .to = static_cast<uint32_t>(member)};
    dials_.push_back({greeting, addresses_of(member), Clock::now()});
}

bool Connector::greeting(int member) const {
    const auto is_member = [&](uint32_t other, uint64_t key) { return key == 0 && static_cast<int>(other) == member; };
    return std::ranges::any_of(dials_,
                               [&](const Dial& dial) { return is_member(dial.greeting.to, dial.greeting.key); }) ||
           std::ranges::any_of(accepted_, [&](const Line& line) {
               return line.stage == Line::Stage::awaiting_confirmation && is_member(line.heard.from, line.heard.key);
           });
}

void Connector::prepare(Poller& poller) const {
    if (Clock::now() >= deaf_until_) {
        poller.watch(listener_.get(), POLLIN);
    } else {
        poller.wake_by(deaf_until_);
    }
    for (const Line& line : accepted_) poller.watch(line.socket.get(), POLLIN);
    for (const Dial& dial : dials_) {
        if (!dial.untried.empty() || dial.lines.empty()) poller.wake_by(dial.next_try);
        for (const Line& line : dial.lines) {
            poller.watch(line.socket.get(), line.stage == Line::Stage::connecting ? POLLOUT : POLLIN);
        }
    }
}

void Connector::serve(const Poller& poller, std::vector<Introduction>& ended) {
    std::erase_if(accepted_,
                  [&](Line& line) { return poller.ready(line.socket.get()) && advance_callee(line, ended); });
    std::erase_if(dials_, [&](Dial& dial) { return advance(dial, poller, ended); });
    if (poller.ready(listener_.get())) accept();
}

// Says whether the dial has ended.
bool Connector::advance(Dial& dial, const Poller& poller, std::vector<Introduction>& ended) {
    const auto member = static_cast<int>(dial.greeting.to);
    for (auto line = dial.lines.begin(); line != dial.lines.end();) {
        const bool ready = poller.ready(line->socket.get());
        int code = ready ? probe_error(line->socket) : 0;
        try {
            if (ready && code == 0 && advance_caller(*line, dial.greeting)) {
                proven_[member] = line->address;
                ended.push_back({member, dial.greeting.key, std::move(line->socket), {}});
                return true;
            }
        } catch (const Error&) {
            code = ECONNRESET;
        }
        if (code != 0) note_failure(dial, line->address, code);
        line = code != 0 ? dial.lines.erase(line) : std::next(line);
    }
    while (!dial.untried.empty() && (dial.lines.empty() || Clock::now() >= dial.next_try)) try_next_address(dial);
    if (!dial.lines.empty()) return false;

    if (dial.failures.empty()) dial.failures = "it has no address that another host can use (see COMM_SOCKET_IFNAME)";
    ended.push_back({member, dial.greeting.key, {}, dial.failures, dial.refused && !dial.unreachable});
    return true;
}

void Connector::try_next_address(Dial& dial) {
    const Address address = dial.untried.front();
    dial.untried.erase(dial.untried.begin());
    dial.next_try = Clock::now() + head_start;
    Descriptor socket = probe(address, peer_table_[static_cast<int>(dial.greeting.to)].port);
    if (!socket) return note_failure(dial, address, errno);
    if (dial.greeting.key == 0) keep_alive(socket, keep_alive_);
    dial.lines.push_back({std::move(socket), Line::Stage::connecting, address});
}

void Connector::note_failure(Dial& dial, const Address& address, int code) const {
    // A reset proves no exit, since a member that is short of descriptors hangs up too.
    // An address with no route from here says nothing about the member either way.
    dial.refused |= code == ECONNREFUSED;
    dial.unreachable |= code == ETIMEDOUT || code == EHOSTUNREACH;
    dial.failures += fmt::format("{}port {} at {}: {}", dial.failures.empty() ? "cannot connect to " : "; ",
                                 peer_table_[static_cast<int>(dial.greeting.to)].port, address.text(),
                                 std::generic_category().message(code));
}

// Says whether the connection is made.
bool Connector::advance_caller(Line& line, const Greeting& greeting) {
    if (line.stage == Line::Stage::connecting) {
        write_all(line.socket, bytes_of(greeting));
        line.stage = Line::Stage::awaiting_answer;
        return false;
    }
    line.heard_bytes += read_some(line.socket, mutable_bytes_of(line.heard).subspan(line.heard_bytes));
    if (line.heard_bytes < sizeof line.heard) return false;
    if (line.heard != greeting.answer()) throw Error(COMM_ERR_PEER_LOST, "a stranger answered");
    write_all(line.socket, bytes_of(confirmation));
    return true;
}

// Says whether the line is done with.
bool Connector::advance_callee(Line& line, std::vector<Introduction>& ended) {
    try {
        if (line.stage == Line::Stage::awaiting_confirmation) {
            std::byte confirmed{};
            if (read_some(line.socket, mutable_bytes_of(confirmed)) == 0) return false;
            ended.push_back({static_cast<int>(line.heard.from), line.heard.key, std::move(line.socket), {}});
            return true;
        }
        line.heard_bytes += read_some(line.socket, mutable_bytes_of(line.heard).subspan(line.heard_bytes));
        if (line.heard_bytes < sizeof line.heard && line.heard.magic == Greeting{}.magic) return false;
        if (const char* const fault =
                line.heard.fault(peer_table_.token, peer_table_.self, peer_table_.members.size())) {
            log_(LogLevel::info, "refused a connection: {}", fault);
            return true;
        }
        if (line.heard.key == 0) keep_alive(line.socket, keep_alive_);
        write_all(line.socket, bytes_of(line.heard.answer()));
        line.stage = Line::Stage::awaiting_confirmation;
        return false;
    } catch (const Error&) {
        return true;  // a stranger, or a member that got through on another address
    }
}

// One at a time, so that a member's greeting is read before later callers can push it out.
void Connector::accept() {
    try {
        Descriptor socket = accept_from(listener_);
        if (socket) accepted_.push_back({std::move(socket), Line::Stage::awaiting_greeting});
        evict_stranger(most_strangers);
    } catch (const Error&) {
        if (evict_stranger(0)) return;
        deaf_until_ = Clock::now() + 100ms;
        throw;
    }
}

bool Connector::evict_stranger(size_t allowed) {
    const auto silent = [](const Line& line) { return line.stage == Line::Stage::awaiting_greeting; };
    if (static_cast<size_t>(std::ranges::count_if(accepted_, silent)) <= allowed) return false;
    accepted_.erase(std::ranges::find_if(accepted_, silent));
    return true;
}

}  // namespace comm
