// What can be checked without a device.
#include <doctest/doctest.h>

#include "lib/transport/rdma/epoch.hpp"
#include "lib/transport/rdma/protocol.hpp"

namespace comm::rdma {
namespace {

TEST_CASE("a grant stays within its region and its offer") {
    const auto fits = [](uint64_t offset, uint64_t length) { return Grant{4096, 1000, offset, length, {}}.fits(500); };
    CHECK(fits(500, 500));
    CHECK_FALSE(fits(501, 500));
    CHECK_FALSE(fits(0, 501));
    CHECK_FALSE(fits(~uint64_t{0}, 2));
}

TEST_CASE("epochs wrap, and a peer may be one ahead") {
    Epochs peer;
    Epochs ours;
    uint64_t slot = 0;
    const auto signal = [&](uint64_t call) {
        slot = peer.next_slot({call, 0});
        ours.announce(Epochs::detail({call, 0}));
    };
    for (uint64_t call = 0; call < 900; call += 3) {
        REQUIRE(ours.take(slot, {call, 0}) == Arrival::none);
        signal(call);
        REQUIRE(ours.take(slot, {call, 0}) == Arrival::matching);
        signal(call + 1);
        signal(call + 2);
        REQUIRE(ours.take(slot, {call + 1, 0}) == Arrival::matching);
        REQUIRE(ours.take(slot, {call + 2, 0}) == Arrival::matching);
    }
}

TEST_CASE("a half-written epoch slot is no mismatch, and another stamp is") {
    Epochs peer;
    Epochs ours;
    const uint64_t first = peer.next_slot({1, 0});
    const uint64_t second = peer.next_slot({2, 0});
    ours.announce(Epochs::detail({1, 0}));
    CHECK(ours.take((second & ~uint64_t{0xff}) | (first & 0xff), {1, 0}) == Arrival::none);
    CHECK(ours.take(first, {3, 0}) == Arrival::different);
}

}  // namespace
}  // namespace comm::rdma
