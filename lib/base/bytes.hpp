#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <type_traits>

namespace comm {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

constexpr size_t kib = 1024;
constexpr size_t mib = kib * kib;
constexpr size_t cache_line = 64;

constexpr size_t divide_up(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }

inline bool overlap(Bytes a, Bytes b) {
    return !a.empty() && !b.empty() && std::less()(a.data(), b.data() + b.size()) &&
           std::less()(b.data(), a.data() + a.size());
}

template <class T>
concept Plain = std::is_trivially_copyable_v<T>;

template <Plain T>
Bytes bytes_of(const T& value) {
    return std::as_bytes(std::span(&value, 1));
}

template <Plain T>
MutableBytes mutable_bytes_of(T& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}

// Reads a value from the front of `bytes`, which may have any alignment.
template <Plain T>
T load(Bytes bytes) {
    T value;
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
}

constexpr size_t shortest_long_copy = 2 * kib;
void copy_long(MutableBytes to, Bytes from);

// Unlike memcpy, allows the null pointer of an empty span, and costs no call for a step header or a scalar.
inline void copy_bytes(MutableBytes to, Bytes from) {
    constexpr size_t word = sizeof(uint64_t);
    if (from.size() >= word && from.size() <= 2 * word) {
        const size_t last = from.size() - word;
        std::memcpy(to.data(), from.data(), word);
        std::memcpy(to.data() + last, from.data() + last, word);
    } else if (from.size() >= shortest_long_copy) {
        copy_long(to, from);
    } else if (!from.empty()) {
        std::memcpy(to.data(), from.data(), from.size());
    }
}

}  // namespace comm
