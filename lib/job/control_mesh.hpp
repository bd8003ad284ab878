#pragma once

#include "lib/job/control_channel.hpp"
#include "lib/net/connector.hpp"

namespace comm {

// Why a member can no longer be reached.
struct Loss {
    std::string reason;
    bool exited;  // for certain, as opposed to perhaps cut off
};

// The control connections of a job, made on demand and made again when they are reset. Messages to one member arrive
// once and in order, until it is lost: it says goodbye, a dial to it fails, or a redial is not answered in time.
class ControlMesh {
public:
    using OnMessage = std::function<void(int member, ControlMessage message)>;
    using OnLoss = std::function<void(int member, const Loss& loss)>;

    // `keep_alive` is the connector's.
    ControlMesh(Connector& connector, Duration keep_alive, const Log& log)
        : connector_(connector), keep_alive_(keep_alive), log_(log) {}

    void connect(int member);
    // Writes at once where it can, so that the message survives an exit just after.
    void send(int member, const ControlMessage& message);
    // To the members that it is connected to, or is dialling.
    void send_to_connected(const ControlMessage& message);
    // Whether the kernel has all that was sent to the member, or the member is lost.
    [[nodiscard]] bool flushed(int member) const;

    // A member that is being dialled counts as connected.
    enum class State : uint8_t { connected, lost };
    [[nodiscard]] std::vector<int> members(State state) const;  // ascending
    [[nodiscard]] bool is_connected(int member) const { return peers_.contains(member) && peers_.at(member).active; }
    [[nodiscard]] size_t unacknowledged(int connected) const { return peers_.at(connected).channel.unacknowledged(); }

    void watch(Poller& poller) const;
    // After the connector's `serve`. A member's loss comes after its last message.
    void serve(const Poller& poller, const OnMessage& on_message, const OnLoss& on_loss);
    // Says goodbye to every member, so that none dials again, and serves the connector until each has answered. Only
    // that shows that the last messages got past a reset or a dropped packet.
    void close(Time deadline) noexcept;
    // Closes every connection and the connector at once, and allocates nothing. Later messages are dropped.
    void disconnect() noexcept;
    [[nodiscard]] bool disconnected() const { return disconnected_; }

private:
    // From the end of a member's last connection until something arrives on a new one.
    struct Outage {
        std::string cause;
        Time deadline;
    };
    struct Peer {
        ControlChannel channel;
        bool active = false;  // from a dial by either end until the loss
        std::optional<Outage> outage = {};
        std::optional<Time> redial_at = {};
        Stopwatch::time_point last_redial = {};
        Duration pause{};                  // before that redial
        std::optional<Loss> failure = {};  // of this end's latest dial
    };

    void take_results();
    std::optional<Loss> follow(int member, Peer& peer, const ControlChannel::Arrivals& arrivals);
    void plan_redial(Peer& peer, const ControlChannel::Arrivals& arrivals) const;
    std::optional<Loss> await_connection(int member, Peer& peer);
    void drop(int member, Peer& peer);

    Connector& connector_;
    Duration keep_alive_;
    const Log& log_;
    std::map<int, Peer> peers_;
    bool closing_ = false;
    bool disconnected_ = false;
};

}  // namespace comm
