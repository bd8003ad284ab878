#pragma once

#include <list>

#include "lib/job/control_message.hpp"
#include "lib/net/connection.hpp"

namespace comm {

// The control messages between this process and one other, each delivered once and in order, over connections that
// come and go. Messages are numbered, and kept until the other end acknowledges them. It writes on the newest
// connection, beginning with all that it has kept, and reads them all: members that dial each other at once have two.
class ControlChannel {
public:
    // A receiver that has nothing to send acknowledges this many bytes at a time.
    static constexpr size_t acknowledgement_interval = 16 * kib;

    // What one `receive` found.
    struct Arrivals {
        std::vector<ControlMessage> messages;
        bool heard = false;          // anything at all, so a connection works
        bool goodbye = false;        // the other end is closing, or answers that this end is
        bool out_of_memory = false;  // the other end is, and has left the job
        std::string failure;         // why a connection has ended
        bool garbled = false;        // for what it carried, which a replay would only repeat
        Duration silence{};          // of the other host, on the connection that was written to
    };

    void add(Connection connection);
    void send(const ControlMessage& message);
    // Follows the last message, on this and every later connection.
    void say_goodbye();
    void say_out_of_memory() noexcept;
    void disconnect() { connections_.clear(); }
    // Drops the kept messages too. The numbering goes on, in case the other end comes back.
    void abandon();

    void watch(Poller& poller) const;
    // Reads the connections that are ready, and drops those that have ended.
    Arrivals receive(const Poller& poller);

    [[nodiscard]] bool connected() const { return !connections_.empty(); }
    // Whether every message is acknowledged, or else in the kernel's hands.
    [[nodiscard]] bool flushed() const { return kept_.empty() || (connected() && connections_.back().flushed()); }
    [[nodiscard]] size_t unacknowledged() const { return kept_.size(); }

private:
    [[nodiscard]] Writer header(uint64_t number);
    void replay();
    void read(Bytes frame, Arrivals& arrivals);

    std::list<Connection> connections_;
    std::list<Connection::Shared> kept_;  // the last of them has the number `sent_`
    uint64_t sent_ = 0;
    uint64_t received_ = 0;
    size_t bytes_to_acknowledge_ = 0;
    bool closing_ = false;
};

}  // namespace comm
