#pragma once

#include <poll.h>

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/base/descriptor.hpp"
#include "lib/base/wire.hpp"

namespace comm::meeting {

// Whole messages over a non-blocking socket, each after its length. A failure of the connection throws.
class Line {
public:
    // Shared, since the cards of thousands of ranks go to each of them.
    using Outgoing = std::shared_ptr<const Message>;
    static Outgoing share(Message message) { return std::make_shared<const Message>(std::move(message)); }

    explicit Line(Descriptor socket) : socket_(std::move(socket)) {}

    void queue(Outgoing message) { outgoing_.push_back(std::move(message)); }
    // Writes what the socket takes, and says whether that was all.
    bool flush();
    // The next message, once all of it is here. It throws before it would hold more than `longest`.
    std::optional<Message> receive(size_t longest);

    [[nodiscard]] pollfd wakeup() const;
    [[nodiscard]] const Descriptor& socket() const { return socket_; }

private:
    Descriptor socket_;
    std::deque<Outgoing> outgoing_;
    size_t written_ = 0;  // of the first message, counting its length
    uint32_t length_ = 0;
    Message incoming_;
    size_t read_ = 0;  // counting the length
};

// Returns by `deadline`, or sooner, with `revents` set.
void sleep_on(std::span<pollfd> wakeups, Time deadline);

}  // namespace comm::meeting
