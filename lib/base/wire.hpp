#pragma once

#include <bit>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/bytes.hpp"
#include "lib/base/error.hpp"

namespace comm {

static_assert(std::endian::native == std::endian::little, "numbers travel in the host's order, which must be one");

// Ranks of different wire versions refuse each other. Raise it with any change to what crosses a link or connection.
constexpr uint32_t wire_version = 6;

using Message = std::vector<std::byte>;

// Lays out the fields of a message one after another.
class Writer {
public:
    template <Plain T>
    Writer& put(const T& value) {
        return append(bytes_of(value));
    }
    Writer& put_bytes(Bytes bytes) { return put(static_cast<uint32_t>(bytes.size())).append(bytes); }
    Writer& put_text(std::string_view text) { return put_bytes(std::as_bytes(std::span(text))); }
    // Inlined, it draws a false warning of overflow from GCC 12.
    [[gnu::noinline]] Writer& append(Bytes bytes) {
        const size_t end = message_.size();
        message_.resize(end + bytes.size());
        copy_bytes(MutableBytes(message_).subspan(end), bytes);
        return *this;
    }

    [[nodiscard]] const Message& message() const { return message_; }

private:
    Message message_;
};

// Takes the fields of a message that came from outside, checking every length.
class Reader {
public:
    explicit Reader(Bytes message) : rest_(message) {}

    // Every bit pattern must be a value of T: read a bool as an integer.
    template <Plain T>
    T get() {
        return load<T>(take(sizeof(T)));
    }
    Bytes get_bytes() { return take(get<uint32_t>()); }
    std::string get_text() {
        const Bytes bytes = get_bytes();
        return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
    }

    [[nodiscard]] Bytes rest() const { return rest_; }

private:
    Bytes take(size_t bytes) {
        if (bytes > rest_.size()) throw Error(COMM_ERR_SYSTEM, "a message from a peer is cut short");
        const Bytes taken = rest_.first(bytes);
        rest_ = rest_.subspan(bytes);
        return taken;
    }

    Bytes rest_;
};

}  // namespace comm
