// Non-blocking TCP sockets, with TCP_NODELAY and no SIGPIPE.
#pragma once

#include "lib/base/bytes.hpp"
#include "lib/base/descriptor.hpp"
#include "lib/base/settings.hpp"
#include "lib/net/address.hpp"

namespace comm {

// Listens on every address of both families. The result is empty if the port is taken; port 0 takes any.
Descriptor listen_on(uint16_t port);
// Listens on a free port of the range.
Descriptor listen_in(PortRange range);
uint16_t port_of(const Descriptor& socket);

// Empty if no connection waits.
Descriptor accept_from(const Descriptor& listener);

// Begins to connect. If the address cannot be tried at all, the result is empty and errno says why. Otherwise the
// socket becomes writable once that is decided, and `finish_connect` must come next. It returns 0 or an errno:
// ECONNREFUSED if nothing listens there, but EHOSTUNREACH for a firewall that rejects by ICMP.
Descriptor connect_to(const Address& address, uint16_t port);
int finish_connect(const Descriptor& socket);

// Has the kernel probe an idle connection, so that a host that vanishes without a reset is noticed after `limit`.
void keep_alive(const Descriptor& socket, Duration limit);

// How long ago the other host last acknowledged anything, a probe included. It can be asked after the connection ends.
Duration silence_of(const Descriptor& socket);
// The other end's address, while the socket is connected.
std::optional<Address> peer_of(const Descriptor& socket);

// Both return how many bytes moved, which is 0 if they would block. A closed or failed connection throws
// COMM_ERR_PEER_LOST. `into` must not be empty.
size_t write_some(const Descriptor& socket, Bytes first, Bytes second = {});
size_t read_some(const Descriptor& socket, MutableBytes into);

// On loopback there is no path to share, yet a congestion control such as BBR would pace the connection by timers.
void unpace_if_local(const Descriptor& socket);

// How much of what was written the other host has yet to acknowledge.
size_t unacknowledged_bytes(const Descriptor& socket);
// Whether nothing more is sent because the other end has no room for it. False where the kernel does not say.
bool window_is_closed(const Descriptor& socket);
// Throws COMM_ERR_PEER_LOST if the connection has ended. What arrived before that can still be read.
void require_open(const Descriptor& socket);

}  // namespace comm
