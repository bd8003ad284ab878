#pragma once

#include <functional>

#include "lib/net/connection.hpp"

namespace comm {

// A listening socket, and the connections from it that have not yet identified themselves. When no more of those may
// be kept, the oldest gives way to a new one, once it has had `grace` to speak.
class Acceptor {
public:
    // Reads from a connection, and says whether it has taken the connection or wants it closed.
    using Identify = std::function<bool(Connection&)>;

    // Every connection is sent `hello`, if there is one.
    Acceptor(Descriptor listener, Duration grace, Connection::Shared hello = {})
        : listener_(std::move(listener)), grace_(grace), hello_(std::move(hello)) {}

    [[nodiscard]] const Descriptor& listener() const { return listener_; }
    [[nodiscard]] size_t unidentified() const { return pending_.size(); }

    // The `serve` that follows keeps at most `limit` unidentified connections.
    void watch(Poller& poller, size_t limit);
    // Throws if this process is out of descriptors, and then accepts nothing for a while.
    void serve(const Poller& poller, const Identify& identify);

private:
    struct Pending {
        Connection connection;
        Time expiry;
    };

    bool drop_expired();

    Descriptor listener_;
    Duration grace_;
    Connection::Shared hello_;
    std::list<Pending> pending_;
    size_t room_ = 0;
    Time paused_until_;
};

}  // namespace comm
