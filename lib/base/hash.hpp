#pragma once

#include <cstdint>
#include <string_view>

namespace comm {

// Folds `value` into `digest`, with SplitMix64's finaliser. It tells accidents apart and is no defence against malice.
constexpr uint64_t mix(uint64_t digest, uint64_t value) {
    // The product spreads a small digest, whose low bits a small value would otherwise cancel.
    uint64_t x = ((digest + 1) * 0x9e3779b97f4a7c15) ^ value;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

constexpr uint64_t hash(std::string_view text) {
    uint64_t digest = 0;
    for (const char letter : text) digest = mix(digest, static_cast<unsigned char>(letter));
    return digest;
}

}  // namespace comm
