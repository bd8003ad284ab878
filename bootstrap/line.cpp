#include "bootstrap/line.hpp"

#include "lib/net/socket.hpp"

namespace comm::meeting {

bool Line::flush() {
    while (!outgoing_.empty()) {
        const Bytes body = *outgoing_.front();
        const auto length = static_cast<uint32_t>(body.size());
        const size_t of_length = std::min(written_, sizeof length);
        written_ += write_some(socket_, bytes_of(length).subspan(of_length), body.subspan(written_ - of_length));
        if (written_ < sizeof length + body.size()) return false;
        outgoing_.pop_front();
        written_ = 0;
    }
    return true;
}

std::optional<Message> Line::receive(size_t longest) {
    if (read_ < sizeof length_) {
        read_ += read_some(socket_, mutable_bytes_of(length_).subspan(read_));
        if (read_ < sizeof length_) return {};
        if (length_ == 0 || length_ > longest) throw Error(COMM_ERR_SYSTEM, "what it says is not libcomm's protocol");
        incoming_.resize(length_);
    }
    read_ += read_some(socket_, MutableBytes(incoming_).subspan(read_ - sizeof length_));
    if (read_ < sizeof length_ + length_) return {};
    read_ = 0;
    return std::exchange(incoming_, {});
}

pollfd Line::wakeup() const {
    return {socket_.get(), static_cast<short>(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

void sleep_on(std::span<pollfd> wakeups, Time deadline) {
    if (poll(wakeups.data(), wakeups.size(), milliseconds_until(deadline)) < 0 && errno != EINTR) {
        throw system_error("wait for the other ranks");
    }
}

}  // namespace comm::meeting
