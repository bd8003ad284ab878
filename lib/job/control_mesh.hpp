#pragma once

#include <list>
#include <map>

#include "lib/job/connector.hpp"
#include "lib/transport/transport.hpp"

namespace comm {

// Why a member can no longer be reached.
struct Loss {
    std::string reason;
    bool exited;  // for certain, as opposed to perhaps cut off
};

// The control connections of a job, made on demand. Letters to one member arrive in order.
class ControlMesh final : public Switchboard {
public:
    class Listener {
    public:
        virtual void on_letter(int member, ControlMessage letter) = 0;
        // After the member's last letter.
        virtual void on_loss(int member, const Loss& loss) = 0;

    protected:
        ~Listener() = default;
    };

    ControlMesh(const Settings& settings, const Log& log, const PeerTable& peer_table)
        : connector_(settings, log, peer_table) {}

    [[nodiscard]] uint16_t port() const { return connector_.port(); }

    void connect(int member);
    // Writes at once where it can, so that the letter survives an exit just after.
    void send(int member, const ControlMessage& letter);
    // Whether the kernel has all that was sent to the member, or the member is lost.
    [[nodiscard]] bool flushed(int member) const;

    void dial(int member, uint64_t key) override { connector_.dial(member, key); }
    Descriptor take(uint64_t key) override;

    void prepare(Poller& poller) const;
    void serve(const Poller& poller, Listener& listener);
    // Waits for the other ends to close first. A closed socket that a letter reaches is reset, and then never resends
    // a farewell that the network dropped.
    void hang_up(Time deadline);

private:
    struct Connection {
        Descriptor socket;
        Message inbox;
    };
    // Two members that dial each other at once keep both connections, and each writes on its first.
    struct Peer {
        std::list<Connection> connections;
        Message outbox;
        Loss loss{"the connection closed", false};
    };

    void admit(Introduction introduction);
    static void write(Peer& peer);
    static bool read(Connection& connection, Peer& peer, std::vector<ControlMessage>& letters);

    Connector connector_;
    std::map<int, Peer> peers_;
    std::map<uint64_t, Introduction> streams_;
};

}  // namespace comm
