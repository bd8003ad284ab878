// The Unix sockets at which this host's ranks answer.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace comm::top {

struct Endpoint {
    std::string name;
    std::string job;
    size_t rank = 0;
    size_t size = 0;
};

// Those of this network namespace that claim to be this user's.
[[nodiscard]] std::vector<Endpoint> find_endpoints();

// A connection to one. Nothing here blocks.
class Client {
public:
    explicit Client(const Endpoint& endpoint);
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    ~Client();

    // None unless a process of this user listens there. The kernel tells that even of one that is frozen.
    [[nodiscard]] std::optional<pid_t> process() const { return process_; }
    [[nodiscard]] int descriptor() const { return socket_; }

    void request_survey() const;
    // The messages that one read completes. Throws once the connection has ended, or carries something else.
    [[nodiscard]] std::vector<std::string> receive();

private:
    int socket_;
    std::optional<pid_t> process_;
    std::string unread_;
};

}  // namespace comm::top
