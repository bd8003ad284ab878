#pragma once

#include <list>
#include <memory>
#include <optional>

#include "lib/base/descriptor.hpp"
#include "lib/base/wire.hpp"
#include "lib/net/poller.hpp"

namespace comm {

// Whole messages over a non-blocking socket, each after its length.
class Connection {
public:
    // For a message that goes to thousands of connections.
    using Shared = std::shared_ptr<const Message>;
    static Shared share(Message message) { return std::make_shared<const Message>(std::move(message)); }

    Connection() = default;
    explicit Connection(Descriptor socket) : socket_(std::move(socket)) {}
    explicit operator bool() const { return static_cast<bool>(socket_); }

    // Writes what the socket takes now, and queues the rest. A failure shows only in `receive`, after the messages
    // that the other end sent before it.
    void send(Shared message);
    void send(Message message) { send(share(std::move(message))); }
    // Allocates nothing, and may send only a part or nothing. The connection must then be closed.
    void send_last(Bytes message) noexcept;
    void flush();
    [[nodiscard]] bool flushed() const { return outgoing_.empty(); }
    // Flushes, and returns the next message once all of it is here. Throws COMM_ERR_PEER_LOST if the connection has
    // ended, and COMM_ERR_SYSTEM before it would hold more than `longest`.
    std::optional<Message> receive(size_t longest);

    void watch(Poller& poller) const { poller.watch(socket_.get(), flushed() ? POLLIN : POLLIN | POLLOUT); }
    [[nodiscard]] bool ready(const Poller& poller) const { return poller.ready(socket_.get()); }
    [[nodiscard]] const Descriptor& socket() const { return socket_; }
    // Nothing is read beyond a message's end, so the new owner gets all the bytes that follow the last one.
    Descriptor release() { return std::move(socket_); }

private:
    Descriptor socket_;
    std::list<Shared> outgoing_;
    size_t written_ = 0;  // of the first message, counting its length
    uint32_t length_ = 0;
    Message incoming_;
    size_t read_ = 0;  // counting the length
};

// A hello is the first message each way on a connection. It begins with a magic number, which these write and check.
Writer begin_hello();
Reader open_hello(Bytes message);

// Throws COMM_ERR_SYSTEM unless `valid`, a condition on what the other end has sent.
void require_protocol(bool valid);

}  // namespace comm
