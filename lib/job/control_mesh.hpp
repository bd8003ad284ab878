#pragma once

#include "lib/job/control_message.hpp"
#include "lib/net/connector.hpp"

namespace comm {

// Why a member can no longer be reached.
struct Loss {
    std::string reason;
    bool exited;  // for certain, as opposed to perhaps cut off
};

// The control connections of a job, made on demand. Messages to one member arrive in order.
class ControlMesh {
public:
    using OnMessage = std::function<void(int member, ControlMessage message)>;
    using OnLoss = std::function<void(int member, const Loss& loss)>;

    explicit ControlMesh(Connector& connector) : connector_(connector) {}

    void connect(int member);
    // Writes at once where it can, so that the message survives an exit just after.
    void send(int member, const ControlMessage& message);
    // Whether the kernel has all that was sent to the member, or the member is lost.
    [[nodiscard]] bool flushed(int member) const;

    void watch(Poller& poller) const;
    // After the connector's `serve`. A member's loss comes after its last message.
    void serve(const Poller& poller, const OnMessage& on_message, const OnLoss& on_loss);
    // Waits for the other ends to close first. A closed socket that a message reaches is reset, and then never resends
    // a last message that the network dropped.
    void close(Time deadline) noexcept;

private:
    // Two members that dial each other at once keep both connections, and each writes on its first.
    struct Peer {
        std::list<Connection> connections;
        std::vector<Message> unsent;  // while there is no connection
        Loss loss{"the connection closed", false};

        std::vector<ControlMessage> receive(const Poller& poller);
    };

    Connector& connector_;
    std::map<int, Peer> peers_;
};

}  // namespace comm
