// The endpoint at which a rank answers comm-top, for the library and the tool alike. docs/diagnosis.md describes it.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <optional>
#include <string>

namespace comm::status_endpoint {

// Raise it with any change that an older reader would misread.
constexpr int version = 1;

// How the names of this user's endpoints begin. "JOB-RANK-SIZE-RANDOM" follows.
inline std::string prefix() { return "libcomm-status-" + std::to_string(geteuid()) + '-'; }

// Calls bind or connect with a name in the abstract namespace.
inline bool at_name(decltype(&connect) call, int socket, const std::string& name) {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    const size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
    return call(socket, reinterpret_cast<const sockaddr*>(&address),
                static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) == 0;
}

// The process at the other end, if it is this user's. Anyone can take or dial a name, so both ends ask the kernel.
inline std::optional<pid_t> own_process_at(int socket) {
    ucred peer{};
    socklen_t length = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid()) return {};
    return peer.pid;
}

}  // namespace comm::status_endpoint
