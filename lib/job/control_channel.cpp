#include "lib/job/control_channel.hpp"

#include "lib/net/socket.hpp"

namespace comm {
namespace {

constexpr size_t longest_frame = 1 * mib;

// A frame is its number, the number of the last message that its sender has received, and a message.
// Frames with these numbers have no message.
constexpr uint64_t acknowledgement = 0;
constexpr uint64_t goodbye = UINT64_MAX;
constexpr uint64_t out_of_memory = UINT64_MAX - 1;

}  // namespace

Writer ControlChannel::header(uint64_t number) {
    bytes_to_acknowledge_ = 0;
    return Writer().put(number).put(received_);
}

void ControlChannel::add(Connection connection) {
    connections_.push_back(std::move(connection));
    replay();
}

// The acknowledgement shows the other end that the connection works, even if there is nothing to replay.
void ControlChannel::replay() {
    Connection& newest = connections_.back();
    newest.send(header(acknowledgement).message());
    for (const Connection::Shared& frame : kept_) newest.send(frame);
    if (closing_) newest.send(header(goodbye).message());
}

void ControlChannel::send(const ControlMessage& message) {
    kept_.push_back(Connection::share(header(sent_ + 1).append(encode(message)).message()));
    ++sent_;
    if (connected()) connections_.back().send(kept_.back());
}

void ControlChannel::say_goodbye() {
    if (!std::exchange(closing_, true) && connected()) connections_.back().send(header(goodbye).message());
}

void ControlChannel::say_out_of_memory() noexcept {
    const std::array frame{out_of_memory, received_};
    for (Connection& connection : connections_) connection.send_last(bytes_of(frame));
}

void ControlChannel::abandon() {
    disconnect();
    kept_.clear();
}

void ControlChannel::watch(Poller& poller) const {
    for (const Connection& connection : connections_) connection.watch(poller);
}

ControlChannel::Arrivals ControlChannel::receive(const Poller& poller) {
    Arrivals arrivals;
    bool lost_newest = false;
    std::erase_if(connections_, [&](Connection& connection) {
        if (!connection.ready(poller)) return false;
        try {
            while (const std::optional<Message> frame = connection.receive(longest_frame)) read(*frame, arrivals);
            return false;
        } catch (const Error& error) {
            arrivals.failure = error.what();
            arrivals.garbled |= error.status() != COMM_ERR_PEER_LOST;
            lost_newest = &connection == &connections_.back();
            if (lost_newest) arrivals.silence = silence_of(connection.socket());
            return true;
        }
    });
    if (arrivals.goodbye) {
        for (Connection& connection : connections_) connection.send(header(goodbye).message());
    } else if (connected() && lost_newest) {
        replay();
    } else if (connected() && bytes_to_acknowledge_ >= acknowledgement_interval) {
        connections_.back().send(header(acknowledgement).message());
    }
    return arrivals;
}

void ControlChannel::read(Bytes frame, Arrivals& arrivals) {
    Reader reader(frame);
    const auto number = reader.get<uint64_t>();
    const auto acknowledged = reader.get<uint64_t>();
    require_protocol(acknowledged <= sent_);
    while (kept_.size() > sent_ - acknowledged) kept_.pop_front();
    arrivals.heard = true;
    arrivals.goodbye |= number == goodbye;
    arrivals.out_of_memory |= number == out_of_memory;
    // Each connection starts from the oldest kept message, so a number is skipped only if its sender abandoned it.
    if (number == goodbye || number == out_of_memory || number <= received_) return;
    arrivals.messages.push_back(decode(reader.rest()));
    received_ = number;
    bytes_to_acknowledge_ += frame.size();
}

}  // namespace comm
