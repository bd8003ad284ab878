// This process's TCP connections, for tests that count or reset them.
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <vector>

namespace sockets {

// One that is still being made counts, and a listener does not.
inline bool is_connection(int descriptor) {
    tcp_info info{};
    socklen_t length = sizeof info;
    return getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 && info.tcpi_state != TCP_LISTEN &&
           info.tcpi_state != TCP_CLOSE;
}

inline std::vector<int> connections() {
    std::vector<int> found;
    for (int descriptor = 0; descriptor < 512; ++descriptor) {
        if (is_connection(descriptor)) found.push_back(descriptor);
    }
    return found;
}

// As `ss -K` does: the other end gets a reset, and what this end has not read or sent is lost.
inline bool reset(int descriptor) {
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);  // since another thread may reuse the number
    const sockaddr nowhere{AF_UNSPEC, {}};
    const bool done = is_connection(copy) && connect(copy, &nowhere, sizeof nowhere) == 0;
    close(copy);
    return done;
}

// Returns their number.
inline int reset_all() {
    int count = 0;
    for (const int descriptor : connections()) count += reset(descriptor) ? 1 : 0;
    return count;
}

}  // namespace sockets
