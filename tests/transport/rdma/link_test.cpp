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

    // Grants the body ahead.
    void expect() const {
        std::byte* const into = peeks || target_region == nullptr ? nullptr : target.data();
        to.zero_copy()->expect({to.zero_copy()->consumed() + sizeof header, target.size(), into, target_region});
    }

    bool advance() {
        if (sent < sizeof header + source.size()) {
            const size_t of_head = std::min(sent, sizeof header);
            const Bytes head = bytes_of(header).subspan(of_head);
            const Bytes body = source.subspan(sent - of_head);
            sent += source_region != nullptr ? from.send_in_place(source_region, head, body)
                                             : from.stream().send(head, body);
        }
        if (!has_header) take_header();
        if (has_header && received < target.size()) take_body();
        return from.completed(from.ticket()) && has_header && received == target.size();
    }

    void take_header() {
        const Bytes head = to.stream().peek(1, sizeof header);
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

TEST_CASE_FIXTURE(
    Fixture, "bytes arrive in order at every boundary, with a region at either end or both, granted ahead or not") {
    for (const size_t bytes : {0U, 1U, 172U, 173U, 4048U, 4049U, 65535U, 65536U, 131073U, 700001U}) {
        for (unsigned way = 0; way < 16; ++way) {
            CAPTURE(bytes);
            CAPTURE(way);
            Transfer step = forward(bytes);
            step.source_region = (way & 1U) != 0 ? &source : nullptr;
            step.target_region = (way & 2U) != 0 ? &target : nullptr;
            step.peeks = (way & 4U) != 0;
            if ((way & 8U) != 0) step.expect();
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
        if (random() % 2 == 0) step.expect();
        return step;
    };
    for (int round = 0; round < 200; ++round) {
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

TEST_CASE_FIXTURE(Fixture, "a body that is granted ahead is written without a word from its receiver") {
    Transfer step = zero_copy(2 * mib);
    step.expect();
    until([&] {
        const size_t of_head = std::min(step.sent, sizeof step.header);
        if (step.sent == sizeof step.header + step.source.size()) return same(step.source, step.target);
        step.sent +=
            a->send_in_place(&source, bytes_of(step.header).subspan(of_head), step.source.subspan(step.sent - of_head));
        return false;
    });
    CHECK(b->counters().messages.get() == 1);
    CHECK_FALSE(a->completed(a->ticket()));
    step.run();
}

// Together they leave more unread than the receive queues hold, and take all the frames.
TEST_CASE_FIXTURE(Fixture, "links that nobody reads hold a bounded amount, block no other, and lose nothing") {
    std::vector<std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>>> idle;
    const Message block(4000);
    std::vector<uint64_t> sent;
    for (int channel = 0; channel < 24; ++channel) {
        const auto& [from, to] = idle.emplace_back(open_channel());
        uint64_t& count = sent.emplace_back();
        until([&] {
            const bool drained = from->delivered();
            while (from->stream().send(bytes_of(count), block) > 0) REQUIRE(++count < 100);
            b->stream().peek(1, 1);
            return drained && from->delivered();
        });
        to->zero_copy()->expect({count * (sizeof count + block.size()), mib});
        to->stream().peek(1, 1);
    }
    forward(8).run();
    forward(mib).run();
    for (size_t channel = 0; channel < idle.size(); ++channel) {
        CHECK(sent[channel] > 50);
        ByteStream& stream = idle[channel].second->stream();
        for (uint64_t expected = 0; expected < sent[channel]; ++expected) {
            REQUIRE(load<uint64_t>(stream.peek(1, 1)) == expected);
            stream.consume(sizeof expected + block.size());
        }
    }
}

TEST_CASE_FIXTURE(Fixture, "what a link has delivered outlives it") {
    until([&] { return a->stream().send({}, bytes_of(uint64_t{7})) > 0; });
    until([&] { return a->delivered(); });
    a.link.reset();
    a.transport.reset();
    uint64_t value = 0;
    until([&] { return b->stream().receive(mutable_bytes_of(value)) == sizeof value; });
    CHECK(value == 7);
}

TEST_CASE_FIXTURE(Fixture, "a sleeper is woken when another link's user takes its message from the shared queue") {
    DoorbellPool doorbells;
    Waker waker(doorbells);
    const auto [from, to] = open_channel(&waker);
    const int doorbell = waker.begin_sleep();
    Poller unused;
    to->arm({.arrival = true}, unused);
    REQUIRE(from->signal().notify({1, 0}));
    until([&] {
        b->stream().peek(1, 1);
        pollfd state{doorbell, POLLIN, 0};
        return poll(&state, 1, 0) == 1;
    });
    to->disarm();
    waker.end_sleep();
    CHECK(to->signal().test({1, 0}) == Arrival::matching);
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

TEST_CASE_FIXTURE(Fixture,
                  "after halt a granted buffer is left alone, and the connection's other links keep what had arrived") {
    const auto [from, to] = open_channel();
    REQUIRE(from->signal().notify({1, 0}));
    until([&] { return from->delivered(); });
    const Transfer step = zero_copy(mib);
    step.expect();
    until([&] { return b->delivered(); });
    b->halt();
    const auto write = [&] {
        until([&] { return a->send_in_place(&source, bytes_of(step.header), step.source) > 0; });
        until([&] {
            pass_messages();
            return a->delivered();
        });
    };
    CHECK_THROWS_WITH(write(), doctest::Contains("revoked its grants"));
    CHECK(same(step.target, Mapping(mib).bytes()));
    CHECK_THROWS_WITH(to->resumable()->check(), doctest::Contains("revoked its grants"));
    CHECK(to->resumable()->seal() == sizeof(StepHeader));
    CHECK(to->signal().test({1, 0}) == Arrival::matching);
}

TEST_CASE_FIXTURE(Fixture, "halting a link with no grant out leaves the connection alone") {
    open_channel().second->halt();
    zero_copy(mib).run();
}

TEST_CASE("an ordinary buffer is registered for its call, in pieces, only where that is chosen") {
    for (const bool chosen : {false, true}) {
        Settings settings;
        settings.ib_register = chosen;
        Fixture ends(settings, settings);
        Transfer step = ends.forward(7 * mib);
        const Hold source = Region::for_one_call(step.source);
        const Hold target = Region::for_one_call(step.target);
        step.source_region = source.get();
        step.target_region = target.get();
        step.expect();
        step.run();
        CHECK(ends.a->counters().copied.get() == (chosen ? 0 : 7 * mib));
        CHECK(ends.b->counters().copied.get() == (chosen ? 0 : 7 * mib));
    }
}

TEST_CASE_FIXTURE(Fixture, "a link survives a child that frees its copy of a registered region") {
    auto memory = std::make_unique<Region>(source.bytes());
    Transfer step = zero_copy(mib);
    step.source_region = memory.get();
    Transfer(step).run();
    const pid_t child = fork();
    if (child == 0) {
        memory.reset();
        _exit(0);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    step.run();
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
    SUBCASE("partition by its index") {
        settings.ib_pkey_index = 1;
        CHECK_THROWS_WITH(End{settings}, doctest::Contains("rxe0:1 has no partition key at index 1"));
    }
}

TEST_CASE("ends with different ports and a fabric's settings use the rail that they share") {
    Settings one;
    one.ib_hca = {.text = "rxe1", .entries = {{"rxe1", 1}}};
    one.ib_pkey = 0x7fff;
    one.ib_tc = 106;
    one.ib_sl = 3;
    one.ib_relaxed_ordering = false;
    Settings other;
    other.ib_pkey_index = 0;
    Fixture ends(other, one);
    ends.forward(mib).run();
    ends.zero_copy(mib).run();
}

}  // namespace
}  // namespace comm::test
