// How a large table passes from rank to rank. As at the server, the end that listens speaks first.
#pragma once

#include "bootstrap/cancellation.hpp"
#include "bootstrap/messages.hpp"
#include "lib/base/settings.hpp"
#include "lib/net/connection.hpp"

namespace comm::bootstrap {

// Both watch `server`, and return as soon as it has something to say or has closed the connection, or init is
// cancelled.

// Says whether it has filled `table`. If the relay fails, it tells the server.
bool fetch_table(const RelayAddress& relay, MutableBytes table, Connection& server, Time deadline,
                 const Cancellation& cancellation);

// Tells the server that this rank has the table, and gives it to the ranks that the server sends here. It stops after
// `patience` without one. A rank that has no port or descriptor to spare relays nothing.
void relay_table(Bytes table, Connection& server, const Settings& settings, Duration patience,
                 const Cancellation& cancellation);

}  // namespace comm::bootstrap
