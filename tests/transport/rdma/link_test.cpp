// One link on real verbs, through the transport interface. Needs the devices of tests/softroce/run.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "lib/base/hash.hpp"
#include "tests/transport/rdma/ends.hpp"

namespace comm::test {
namespace {

void fill(MutableBytes bytes, uint64_t seed) {
    for (size_t at = 0; at < bytes.size(); at += sizeof seed) {
        seed = mix(seed, at);
        copy_bytes(bytes.subspan(at), bytes_of(seed).first(std::min(sizeof seed, bytes.size() - at)));
    }
}

bool same(Bytes one, Bytes other) { return std::memcmp(one.data(), other.data(), one.size()) == 0; }

// One step from one end to the other, as the executor makes it.
struct Transfer {
    Link& from;
    Link& to;
    Bytes source;
    MutableBytes target;
    Region* source_region = nullptr;
    Region* target_region = nullptr;
    bool peeks = false;
    size_t part = SIZE_MAX;  // the most that the receiver asks for at once

    StepHeader header{42, source.size()};
    size_t sent = 0;
    size_t received = 0;
    bool has_header = false;

    bool advance() {
        if (sent < sizeof header + source.size()) {
            const size_t of_head = std::min(sent, sizeof header);
            sent += from.send_from(source_region, bytes_of(header).subspan(of_head), source.subspan(sent - of_head));
        }
        if (!has_header) take_header();
        if (has_header && received < target.size()) take_body();
        return from.settled() && has_header && received == target.size();
    }

    void take_header() {
        const Bytes head = to.stream().peek(sizeof header, sizeof header);
        if (head.empty()) return;
        REQUIRE(load<StepHeader>(head) == header);
        to.stream().consume(sizeof header);
        has_header = true;
    }

    void take_body() {
        const MutableBytes into = target.subspan(received, std::min(target.size() - received, part - received % part));
        if (!peeks) {
            received += to.receive_into(target_region, into);
            return;
        }
        const Bytes arrived = to.stream().peek(1, into.size());
        const size_t bytes = std::min(arrived.size(), into.size());
        copy_bytes(into, arrived.first(bytes));
        to.stream().consume(bytes);
        received += bytes;
    }

    void run() {
        until([&] { return advance(); });
        REQUIRE(same(source, target));
    }
};

struct Fixture : Ends {
    using Ends::Ends;

    Region source{10 * mib};
    Region target{10 * mib};
    uint64_t seed = 0;

    Transfer transfer(Link& from, Link& to, size_t bytes, size_t offset = 3) {
        const MutableBytes data = source.bytes().subspan(offset, bytes);
        fill(data, ++seed);
        return {from, to, data, target.bytes().subspan(offset + 2, bytes)};
    }
    Transfer forward(size_t bytes) { return transfer(*a.link, *b.link, bytes); }
    Transfer zero_copy(size_t bytes) {
        Transfer made = forward(bytes);
        made.source_region = &source;
        made.target_region = &target;
        return made;
    }
};

TEST_CASE_FIXTURE(Fixture, "bytes arrive in order at every frame boundary, with a region at either end or both") {
    for (const size_t bytes : {0U, 1U, 204U, 205U, 4080U, 4081U, 32767U, 32768U, 65472U, 65473U, 65537U, 700001U}) {
        for (unsigned way = 0; way < 8; ++way) {
            CAPTURE(bytes);
            CAPTURE(way);
            Transfer step = forward(bytes);
            step.source_region = (way & 1U) != 0 ? &source : nullptr;
            step.target_region = (way & 2U) != 0 ? &target : nullptr;
            step.peeks = (way & 4U) != 0;
            step.run();
        }
    }
}

TEST_CASE_FIXTURE(Fixture, "random steps in both directions at once arrive whole") {
    std::mt19937 random(1);
    const auto any = [&](Link& from, Link& to, size_t offset) {
        Transfer step = transfer(from, to, random() % (size_t{2} << random() % 19), offset);
        step.source_region = random() % 2 == 0 ? &source : nullptr;
        step.target_region = random() % 2 == 0 ? &target : nullptr;
        step.peeks = random() % 3 == 0;
        step.part = 20000 + random() % 200000;
        return step;
    };
    for (int round = 0; round < 300; ++round) {
        Transfer there = any(*a.link, *b.link, 0);
        Transfer back = any(*b.link, *a.link, mib);
        until([&] {
            const bool arrived = there.advance();
            return back.advance() && arrived;
        });
        REQUIRE(same(there.source, there.target));
        REQUIRE(same(back.source, back.target));
    }
}

TEST_CASE_FIXTURE(Fixture, "a body goes from region to region without a copy") {
    zero_copy(9 * mib).run();
    CHECK(a->counters().copied.get() == 0);
    CHECK(b->counters().copied.get() == 0);
}

TEST_CASE_FIXTURE(Fixture, "a region that cannot be pinned goes through frames") {
    const Mapping memory(mib);
    REQUIRE(mprotect(memory.bytes().data(), mib, PROT_READ) == 0);
    Region read_only(memory.bytes());
    fill(target.bytes().first(mib), 1);
    Transfer{*a.link, *b.link, memory.bytes(), target.bytes().first(mib), &read_only, &target}.run();
    CHECK(a->counters().copied.get() == mib);
}

TEST_CASE_FIXTURE(Fixture, "a receive outside its region is refused") {
    Region small(target.bytes().first(100 * kib));
    Transfer step = zero_copy(200 * kib);
    step.target_region = &small;
    CHECK_THROWS_WITH(until([&] { return step.advance(); }), doctest::Contains("outside its registered memory"));
}

TEST_CASE_FIXTURE(Fixture, "a small message is one write, credits included") {
    for (int round = 0; round < 200; ++round) {
        forward(8).run();
        transfer(*b.link, *a.link, 8).run();
    }
    CHECK(a->counters().messages.get() == 200);
    CHECK(b->counters().messages.get() == 200);
}

TEST_CASE_FIXTURE(Fixture, "a link holds a bounded amount, and what it has delivered outlives it") {
    uint64_t sent = 0;
    while (a->send_from(nullptr, {}, bytes_of(sent)) > 0) REQUIRE(++sent < 1000);
    until([&] { return a->delivered(); });
    a.link.reset();
    for (uint64_t expected = 0; expected < sent; ++expected) {
        uint64_t value = 0;
        until([&] { return b->receive_into(nullptr, mutable_bytes_of(value)) == sizeof value; });
        REQUIRE(value == expected);
    }
    CHECK(sent > 1);
}

TEST_CASE_FIXTURE(Fixture, "signals flow one way for ever, and one that differs is told") {
    for (uint64_t call = 0; call < 600; call += 2) {
        for (const uint64_t digest : {call, call + 1}) until([&] { return a->signal().notify({digest, 0}); });
        for (const uint64_t digest : {call, call + 1}) {
            until([&] { return b->signal().test({digest, 0}) == Arrival::matching; });
        }
    }
    CHECK(b->signal().test({1, 0}) == Arrival::none);
    until([&] { return a->signal().notify({2, 0}); });
    until([&] { return b->signal().test({1, 0}) == Arrival::different; });
}

TEST_CASE_FIXTURE(Fixture, "a signal wakes a sleeper, and nothing else does") {
    forward(mib).run();
    until([&] { return a->delivered(); });
    const auto wakes_within = [&](Duration limit, const std::function<void()>& meanwhile) {
        Poller poller;
        b->arm({.arrival = true}, poller);
        REQUIRE(b->signal().test({1, 0}) == Arrival::none);
        meanwhile();
        const Time deadline = Clock::now() + limit;
        poller.wake_by(deadline);
        poller.wait();
        b->disarm();
        return Clock::now() < deadline;
    };
    until([&] { return !wakes_within(std::chrono::milliseconds(100), [] {}); });
    CHECK(wakes_within(std::chrono::minutes(1), [&] { REQUIRE(a->signal().notify({1, 0})); }));
    CHECK(b->signal().test({1, 0}) == Arrival::matching);
}

TEST_CASE("after halt a granted buffer is left alone, and the writer gets an error") {
    Settings impatient;
    impatient.ib_timeout = 14;
    Fixture ends(impatient);
    Transfer step = ends.zero_copy(mib);
    REQUIRE(ends.a->send_from(&ends.source, {}, step.source) == 0);
    until([&] {
        ends.b->receive_into(&ends.target, step.target);
        return ends.b->counters().messages.get() > 0;
    });
    ends.b->halt();
    const auto write = [&] {
        until([&] { return ends.a->send_from(&ends.source, {}, step.source) > 0; });
        until([&] { return ends.a->settled(); });
    };
    CHECK_THROWS_WITH(write(), doctest::Contains("get no answer"));
    CHECK(same(step.target, Mapping(mib).bytes()));
}

TEST_CASE_FIXTURE(Fixture, "a link survives a child that halts and destroys its copy") {
    zero_copy(mib).run();
    const pid_t child = fork();
    if (child == 0) {
        a->halt();
        a.link.reset();
        a.transport.reset();
        _exit(0);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    forward(mib).run();
    zero_copy(mib).run();
}

TEST_CASE("a setting that fits no port is named") {
    Settings settings;
    SUBCASE("device") {
        settings.ib_hca = {.text = "mlx5", .entries = {{"mlx5", {}}}};
        CHECK_THROWS_WITH(End{settings}, doctest::Contains("COMM_IB_HCA=mlx5"));
    }
    SUBCASE("GID") {
        settings.ib_gid_index = 77;
        CHECK_THROWS_WITH(End{settings}, doctest::Contains("rxe0:1 has no GID at index 77"));
    }
    SUBCASE("partition") {
        settings.ib_pkey = 0x8001;
        CHECK_THROWS_WITH(End{settings}, doctest::Contains("not in partition 0x8001"));
    }
}

TEST_CASE("ends with different ports and a fabric's settings use the rail that they share") {
    Settings one;
    one.ib_hca = {.text = "rxe1", .entries = {{"rxe1", 1}}};
    one.ib_pkey = 0x7fff;
    one.ib_tc = 106;
    one.ib_sl = 3;
    one.ib_relaxed_ordering = false;
    Fixture ends({}, one);
    ends.forward(mib).run();
    ends.zero_copy(mib).run();
}

}  // namespace
}  // namespace comm::test
