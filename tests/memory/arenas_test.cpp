#include "lib/memory/arenas.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

namespace comm {
namespace {

TEST_CASE("buffers never overlap, and once all are freed one whole arena is left") {
    Arenas arenas;
    std::mt19937 random(1);
    std::map<std::byte*, Arenas::Buffer> live;
    std::map<uint64_t, std::weak_ptr<Region>> regions;
    for (int step = 0; step < 20'000; ++step) {
        if (live.size() > 300 + random() % 100) {
            for (size_t i = random() % 50; i > 0; --i)
                live.erase(std::next(live.begin(), static_cast<ptrdiff_t>(random() % live.size())));
        }
        const size_t bytes = random() % (size_t{2} << random() % 21);
        const Arenas::Buffer buffer = arenas.allocate(bytes);
        REQUIRE(buffer.bytes.size() >= bytes);
        REQUIRE(buffer.hold->offset_of(buffer.bytes) % Arenas::alignment == 0);
        REQUIRE(buffer.hold->offset_of(buffer.bytes) + buffer.bytes.size() <= buffer.hold->bytes().size());
        const auto next = live.lower_bound(std::to_address(buffer.bytes.end()));
        if (next != live.begin())
            REQUIRE((std::to_address(std::prev(next)->second.bytes.end()) <= buffer.bytes.data()));
        live.emplace(buffer.bytes.data(), buffer);
        regions.emplace(buffer.hold->id(), buffer.hold->weak_from_this());
    }
    REQUIRE(regions.size() > 1);
    live.clear();
    std::erase_if(regions, [](const auto& region) { return region.second.expired(); });
    REQUIRE(regions.size() == 1);
    std::vector<Arenas::Buffer> quarters(4);
    for (Arenas::Buffer& quarter : quarters) {
        quarter = arenas.allocate(Arenas::arena_bytes / 4);
        CHECK(regions.contains(quarter.hold->id()));
    }
}

TEST_CASE("a buffer takes the smallest gap that holds it") {
    Arenas arenas;
    std::vector<Arenas::Buffer> buffers;
    for (const size_t bytes : {4 * kib, kib, 2 * kib, kib}) buffers.push_back(arenas.allocate(bytes));
    buffers[0].hold.reset();
    buffers[2].hold.reset();
    CHECK((arenas.allocate(2 * kib - 1).bytes.data() == buffers[2].bytes.data()));
    CHECK((arenas.allocate(2 * kib + 1).bytes.data() == buffers[0].bytes.data()));
}

TEST_CASE("a region that outlives many owners keeps nothing of theirs") {
    Region region(4096);
    const auto count = std::make_shared<char>();
    const auto make = [&] { return std::shared_ptr<void>(count); };
    const std::shared_ptr<const void> lasting = std::make_shared<char>();
    region.attachment(lasting, make);
    for (int job = 0; job < 1000; ++job) region.attachment(std::make_shared<char>(), make);
    CHECK(count.use_count() == 3);  // this one, the lasting owner's and the latest's
    CHECK(region.attachment(lasting, [] { return nullptr; }) == count);
}

}  // namespace
}  // namespace comm
