// Non-blocking TCP sockets, with TCP_NODELAY and no SIGPIPE.
#pragma once

#include <cstdint>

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

// Begins to connect; the socket becomes writable once that is decided, and a failure shows in the next read or write.
// If the address cannot be tried at all, the result is empty and errno says why.
Descriptor connect_to(const Address& address, uint16_t port);

// The same, for a caller that takes ECONNREFUSED to mean that nothing listens there. Once the socket is writable it
// must call `probe_error`, which returns 0 or an errno, and EHOSTUNREACH for a firewall that rejects by ICMP.
Descriptor probe(const Address& address, uint16_t port);
int probe_error(const Descriptor& socket);

// Has the kernel probe an idle connection, so that a host that vanishes without a reset is noticed after `limit`.
void keep_alive(const Descriptor& socket, Duration limit);

// Both return how many bytes moved, which is 0 if they would block. A closed or failed connection throws
// COMM_ERR_PEER_LOST. `into` must not be empty.
size_t write_some(const Descriptor& socket, Bytes first, Bytes second = {});
size_t read_some(const Descriptor& socket, MutableBytes into);

// On loopback there is no path to share, yet a congestion control such as BBR would pace the connection by timers.
void unpace_if_local(const Descriptor& socket);

// Whether the other host has acknowledged all that was written.
bool all_acknowledged(const Descriptor& socket);

}  // namespace comm
