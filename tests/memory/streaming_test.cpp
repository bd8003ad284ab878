#include "lib/memory/streaming.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

namespace comm {
namespace {

template <class Copy>
void require_exact_copies(Copy copy, std::initializer_list<size_t> lengths) {
    constexpr std::byte guard{0xff};
    std::vector<std::byte> source(std::max(lengths) + 1);
    for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i % 251);
    for (const size_t length : lengths) {
        for (size_t offset = 0; offset <= cache_line; ++offset) {
            const Bytes from = Bytes(source).subspan(offset % 2, length);
            std::vector<std::byte> target(length + 2 * cache_line, guard);
            std::vector<std::byte> expected = target;
            std::ranges::copy(from, &expected[offset]);
            copy(MutableBytes(target).subspan(offset), from);
            REQUIRE_MESSAGE(target == expected, length, " bytes at offset ", offset);
        }
    }
}

TEST_CASE("a plain copy writes just its bytes, at any alignment") {
    require_exact_copies(copy_bytes, {0, 1, 8, 13, 16, 17, 2047, 2048, 2049, 2111, 2112, 4099, 32768});
}

TEST_CASE("a streaming copy writes just its bytes, at any alignment") {
    require_exact_copies(stream_bytes, {0, 1, 7, 8, 9, 16, 17, 63, 64, 65, 127, 128, 129, 4099, 8192, 12'400, 16'600});
}

TEST_CASE("a prefetching copy writes just its bytes, at any alignment") {
    require_exact_copies(copy_prefetching, {0, 1, 63, 64, 65, 127, 128, 129, 511, 513, 4099, 8192, 12'400, 16'600});
}

TEST_CASE("a writer copies the same bytes during its trials and between them") {
    SharedWriter writer;
    require_exact_copies([&](MutableBytes to, Bytes from) { writer.write(to, from); },
                         {4096, 4161, 2047, 2048, 8191, 32769});
}

TEST_CASE("a writer leaves short writes to its caller, but never puts its trials off for good") {
    SharedWriter writer;
    CHECK(writer.leaves_to_caller(cache_line));
    std::vector<std::byte> to(16 * kib);
    writer.write(to, std::vector<std::byte>(to.size()));
    size_t left = 0;
    while (left < 64 * mib && writer.leaves_to_caller(to.size())) left += to.size();
    CHECK(left < mib);
}

}  // namespace
}  // namespace comm
