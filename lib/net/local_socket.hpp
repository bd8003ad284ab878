// Unix sockets that carry small notices, each perhaps with a descriptor. They live in the abstract namespace, so they
// leave no file behind, and reach only processes that share a network namespace.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/base/descriptor.hpp"

namespace comm {

struct Notice {
    enum class Kind : uint64_t { hello, wake, map, unmap };

    Kind kind;
    uint64_t value;    // the link's key, or a region's id
    uint64_t key = 0;  // of a datagram's receiver
};

struct Received {
    Notice notice;
    Descriptor file;
};

Descriptor listen_locally(uint64_t name);
Descriptor connect_locally(uint64_t name);
Descriptor bind_datagrams(uint64_t name);

// False if the socket is full or closed.
bool send_notice(const Descriptor& socket, Notice notice, const Descriptor& file = {});
// False if the socket of that name is full or gone.
bool send_datagram(const Descriptor& socket, uint64_t name, Notice notice, const Descriptor& file);
// Nothing if no notice waits. Throws COMM_ERR_PEER_LOST once the other end has closed and all is read.
std::optional<Received> receive_notice(const Descriptor& socket);

}  // namespace comm
