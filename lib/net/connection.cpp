#include "lib/net/connection.hpp"

#include "lib/net/socket.hpp"

namespace comm {

constexpr uint64_t hello_magic = 0x006d6d6f6362696c;  // "libcomm"

void Connection::send(Shared message) {
    outgoing_.push_back(std::move(message));
    flush();
}

void Connection::send_last(Bytes message) noexcept {
    try {
        if (flushed()) write_some(socket_, bytes_of(static_cast<uint32_t>(message.size())), message);
    } catch (...) {
        // The other end still sees the connection close.
    }
}

void Connection::flush() {
    try {
        for (; !outgoing_.empty(); outgoing_.pop_front(), written_ = 0) {
            const Bytes body = *outgoing_.front();
            const auto length = static_cast<uint32_t>(body.size());
            const size_t of_length = std::min(written_, sizeof length);
            written_ += write_some(socket_, bytes_of(length).subspan(of_length), body.subspan(written_ - of_length));
            if (written_ < sizeof length + body.size()) return;
        }
    } catch (const Error&) {
        shutdown(socket_.get(), SHUT_RDWR);  // so that reading ends too, whatever the cause
        outgoing_.clear();
        written_ = 0;
    }
}

std::optional<Message> Connection::receive(size_t longest) {
    flush();
    if (read_ < sizeof length_) {
        read_ += read_some(socket_, mutable_bytes_of(length_).subspan(read_));
        if (read_ < sizeof length_) return {};
        require_protocol(length_ > 0 && length_ <= longest);
        incoming_.resize(length_);
    }
    read_ += read_some(socket_, MutableBytes(incoming_).subspan(read_ - sizeof length_));
    if (read_ < sizeof length_ + length_) return {};
    read_ = 0;
    return std::exchange(incoming_, {});
}

Writer begin_hello() { return Writer().put(hello_magic); }

Reader open_hello(Bytes message) {
    Reader reader(message);
    require_protocol(reader.get<uint64_t>() == hello_magic);
    return reader;
}

void require_protocol(bool valid) {
    if (!valid) throw Error(COMM_ERR_SYSTEM, "what it says is not libcomm's protocol");
}

}  // namespace comm
