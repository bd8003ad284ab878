// Unix sockets that carry small notes, each perhaps with a descriptor. They live in the abstract namespace, so they
// leave no file behind, and reach only processes that share a network namespace.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/base/descriptor.hpp"

namespace comm::shm {

struct Note {
    enum class Kind : uint64_t { greet, wake, map, unmap };

    Kind kind;
    uint64_t value;  // the link's key, or a region's id
};

struct Delivery {
    Note note;
    Descriptor file;
};

Descriptor listen_locally(uint64_t name);
Descriptor connect_locally(uint64_t name);

// False if the socket is full or closed.
bool send_note(const Descriptor& socket, Note note, const Descriptor& file = {});
// Nothing if no note waits. Throws COMM_ERR_PEER_LOST once the other end has closed and all is read.
std::optional<Delivery> receive_note(const Descriptor& socket);

}  // namespace comm::shm
