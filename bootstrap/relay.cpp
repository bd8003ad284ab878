#include "bootstrap/relay.hpp"

#include "lib/base/system.hpp"
#include "lib/net/acceptor.hpp"
#include "lib/net/dialer.hpp"
#include "lib/net/interfaces.hpp"
#include "lib/net/socket.hpp"

namespace comm::bootstrap {
namespace {

constexpr Duration address_head_start = 100ms;
constexpr size_t most_unidentified = 8;
constexpr Duration time_to_identify = 100ms;  // while that many wait

// Waits for what `poller` watches, and says whether the server is still silent and there is time left.
bool wait_in_silence(Poller& poller, const Connection& server, Time deadline, const Cancellation& cancellation) {
    poller.watch(server.socket().get(), POLLIN);
    cancellation.wait(poller, deadline);
    return !server.ready(poller) && Clock::now() < deadline;
}

// The server sends one rank at a time, and the next only when that has all of the table.
void serve_ranks(Acceptor& acceptor, uint64_t secret, Bytes table, const Connection& server, Duration patience,
                 const Cancellation& cancellation) {
    const Connection::Shared copy = Connection::share({table.begin(), table.end()});
    Connection rank;
    Time deadline = Clock::now() + patience;
    const auto identify = [&](Connection& connection) {
        try {
            const std::optional<Message> message = connection.receive(sizeof secret);
            if (!message) return false;
            require_protocol(Reader(*message).get<uint64_t>() == secret);
            rank = std::move(connection);
            rank.send(copy);
            deadline = Clock::now() + patience;
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a stranger, or a rank that took another address
        }
        return true;
    };
    for (Poller poller;; poller.reset()) {
        acceptor.watch(poller, most_unidentified);
        if (!rank.flushed()) poller.watch(rank.socket().get(), POLLOUT);
        if (!wait_in_silence(poller, server, deadline, cancellation)) return;
        rank.flush();
        acceptor.serve(poller, identify);
    }
}

}  // namespace

bool fetch_table(const RelayAddress& relay, MutableBytes table, Connection& server, Time deadline,
                 const Cancellation& cancellation) {
    try {
        Dialer dialer({.answer = server_hello(relay.secret), .head_start = address_head_start});
        const std::vector<Address> own = own_addresses();
        for (const Address& address : in_every_scope(relay.addresses.unpacked(), own)) dialer.add(address, relay.port);
        if (const auto loopback = std::ranges::find_if(own, &Address::is_loopback); loopback != own.end()) {
            dialer.add(*loopback, relay.port);
        }
        Connection source;
        for (Poller poller; source || !dialer.failed(); poller.reset()) {
            source ? source.watch(poller) : dialer.watch(poller);
            if (!wait_in_silence(poller, server, deadline, cancellation)) return false;
            if (source) {
                const std::optional<Message> message = source.receive(table.size());
                if (!message) continue;
                require_protocol(message->size() == table.size());
                copy_bytes(table, *message);
                return true;
            }
            if (Dialer::Target* const target = dialer.serve(poller)) {
                source = std::move(target->connection);
                source.send(Writer().put(relay.secret).message());
            }
        }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): whatever the cause, the server is the way round
    }
    server.send(Writer().put(RelayAddress{}).message());
    return false;
}

// On an error this rank just leaves. The server sees that, or hears of it from the rank that it sends here next.
void relay_table(Bytes table, Connection& server, const Settings& settings, Duration patience,
                 const Cancellation& cancellation) {
    try {
        Descriptor listener = listen_in(settings.port_range);
        const RelayAddress address{random_number(), port_of(listener), 0, offered_addresses(settings.socket_ifname)};
        Acceptor acceptor(std::move(listener), time_to_identify, Connection::share(server_hello(address.secret)));
        server.send(Writer().put(address).message());
        serve_ranks(acceptor, address.secret, table, server, patience, cancellation);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
}

}  // namespace comm::bootstrap
