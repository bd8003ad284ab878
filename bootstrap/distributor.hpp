#pragma once

#include "bootstrap/messages.hpp"
#include "lib/net/connection.hpp"

namespace comm::bootstrap {

// Gets a large table to every rank while the server sends only a few copies. A rank that has the table becomes a relay,
// and a waiting rank is told to fetch it from an idle one, so the ranks form a tree that doubles with each round.
// A rank whose relay is dead, frozen or out of its reach gets the table from the server after all.
class Distributor {
public:
    // `success` is the reply that holds `table`. At most `most_relays` ranks stay connected to serve as relays.
    Distributor(Bytes table, Connection::Shared success, size_t most_relays);

    // A rank that is `local` to the server's process relays nothing, and comes last, since it may exit on what it
    // reads.
    void add(Connection rank, bool local);
    void send_to_waiting(const Connection::Shared& message);
    // Lets the relays go on with their init, unless a rank is still without the table.
    void dismiss_relays();

    void watch(Poller& poller) const;
    // Says whether any rank has got further.
    bool serve(const Poller& poller);

    [[nodiscard]] size_t connections() const;

private:
    struct Relay {
        Connection connection;
        RelayAddress address;
    };
    struct Transfer {
        Connection rank;
        std::optional<Relay> relay;  // none if the server sends the table
        Time deadline;
    };

    bool advance(Transfer& transfer, const Poller& poller);
    void start_transfers();
    void send_directly(Connection rank);
    [[nodiscard]] size_t sources() const { return idle_.size() + transfers_.size(); }

    Connection::Shared success_;
    Connection::Shared seed_;
    size_t most_relays_;
    Duration patience_;  // with one transfer

    std::list<Connection> waiting_;
    std::list<Connection> local_;
    std::list<Transfer> transfers_;
    std::list<Relay> idle_;
    std::list<Connection> closing_;  // their last message is on its way
    size_t relayed_ = 0;
    size_t failed_ = 0;
};

}  // namespace comm::bootstrap
