// Ranks as threads on one mapping of a segment, where ThreadSanitizer sees both ends of every slot and frame.
#include <doctest/doctest.h>

#include <deque>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "lib/collective/executor.hpp"
#include "lib/collective/host_processor.hpp"
#include "lib/collective/segment_executor.hpp"

namespace comm {
namespace {

using segment::Ring;

constexpr int ranks = 3;

std::shared_ptr<segment::Segment> make_segment() {
    return std::make_shared<segment::Segment>(std::make_unique<segment::Inbox>(), segment::File::create());
}

std::vector<std::unique_ptr<Ring>> connected_rings(const std::shared_ptr<segment::Segment>& segment, bool crowded) {
    std::vector<std::unique_ptr<Ring>> rings;
    std::vector<segment::RingAddress> addresses;
    std::array<int, ranks> host{};
    std::iota(host.begin(), host.end(), 0);
    for (int rank = 0; rank < ranks; ++rank)
        addresses.push_back(rings.emplace_back(std::make_unique<Ring>(segment))->address());
    for (const int rank : host) rings[static_cast<size_t>(rank)]->connect(rank, host, addresses, crowded);
    return rings;
}

// One rank's end of a communicator. It sleeps as soon as it must wait, and with no deadline, so no wake-up may be lost.
class Member {
public:
    Member(Ring& ring, int rank) : ring_(ring), rank_(rank) {
        executor_.attach(std::make_unique<SegmentExecutor>(ring, false));
    }

    void run(CallKind kind, int root, std::span<uint32_t> data) {
        plan_.schedule.reset(rank_, ranks);
        const Shape shape{kind, data.size_bytes(), sizeof(uint32_t), root, false, {}, {}};
        plan_.prepare(plan(shape, topology_, {}, plan_.schedule));
        std::byte* const bytes = std::as_writable_bytes(data).data();
        executor_.start(plan_, {.processor = &processor_,
                                .input = bytes,
                                .output = bytes,
                                .reduction = {find_kernel(COMM_UINT32, COMM_SUM), sizeof(uint32_t)},
                                .digest = ++calls_});
        while (!executor_.done()) {
            if (!executor_.advance()) sleep();
        }
        ring_.end_call(!has_root(kind));
    }

private:
    void sleep() {
        std::vector<Blocker> armed;
        std::vector<Blocker> now;
        Poller poller;
        executor_.blockers(armed);
        for (const Blocker& blocker : armed) blocker.link->arm(blocker.interest, poller);
        const bool moved = executor_.advance();
        executor_.blockers(now);
        if (!moved && now == armed) poller.wait();
        for (const Blocker& blocker : armed) blocker.link->disarm();
    }

    Ring& ring_;
    int rank_;
    uint64_t calls_ = 0;
    Topology topology_{std::vector<int>(ranks), {}, {}, 1, std::vector<Place>(ranks)};
    ExecutionPlan plan_;
    HostProcessor processor_;
    Executor executor_{[](int /*peer*/) { return nullptr; }};
};

// A rank's part in one segment step, which the test moves on turn by turn.
class Stepper {
public:
    Stepper(Ring& ring, int rank, const SegmentStep::Layout& layout) {
        executor_.attach(std::make_unique<SegmentExecutor>(ring, false));
        plan_.schedule.reset(rank, ranks);
        step_ = &plan_.schedule.segment(layout);
    }

    SegmentStep& step() { return *step_; }
    Executor& start(std::span<uint32_t> data, Region* region = nullptr) {
        plan_.prepare({});
        std::byte* const bytes = std::as_writable_bytes(data).data();
        executor_.start(plan_, {.processor = &processor_,
                                .input = bytes,
                                .output = bytes,
                                .input_region = region,
                                .reduction = {find_kernel(COMM_UINT32, COMM_SUM), sizeof(uint32_t)}});
        return executor_;
    }

private:
    ExecutionPlan plan_;
    SegmentStep* step_;
    HostProcessor processor_;
    Executor executor_{[](int /*peer*/) { return nullptr; }};
};

// Says whether the call is done.
bool run_until_it_waits(Executor& executor) {
    while (!executor.done() && executor.advance()) {
    }
    return executor.done();
}

// Every rank draws the same calls. Returns the number that came out wrong.
int wrong_results(std::deque<Member>& members, int rank) {
    std::mt19937 random(1);  // NOLINT(*-random-generator-seed, cert-msc*): alike on all ranks
    int wrong = 0;
    for (uint32_t call = 0; call < 600; ++call) {
        Member& member = members[random() % members.size()];
        const bool sums = random() % 3 == 0;
        const uint32_t root = sums ? 0 : call / 100 % ranks;  // so that a root runs laps ahead
        const size_t most = size_t{2} << random() % (call % 16 == 0 ? 19 : 11);
        std::vector<uint32_t> data(random() % most, call + static_cast<uint32_t>(rank));
        member.run(sums ? CallKind::allreduce : CallKind::broadcast, static_cast<int>(root), data);
        const uint32_t right = sums ? ranks * call + ranks * (ranks - 1) / 2 : call + root;
        wrong += data == std::vector(data.size(), right) ? 0 : 1;
    }
    return wrong;
}

TEST_CASE("communicators that take each other's frames give right results, and lose no wake-up") {
    const auto segment = make_segment();
    const std::array communicators{connected_rings(segment, false), connected_rings(segment, true),
                                   connected_rings(segment, false)};
    std::array<int, ranks> wrong{};
    {
        std::vector<std::jthread> threads;
        for (size_t rank = 0; rank < ranks; ++rank) {
            threads.emplace_back([&, rank] {
                std::deque<Member> members;
                for (const auto& rings : communicators) members.emplace_back(*rings[rank], static_cast<int>(rank));
                wrong.at(rank) = wrong_results(members, static_cast<int>(rank));
            });
        }
    }
    CHECK(wrong == std::array<int, ranks>{});
}

TEST_CASE("a slot is written again only when every peer has passed it") {
    const auto rings = connected_rings(make_segment(), false);
    Ring& writer = *rings[0];
    for (segment::Phase phase = 0; phase < segment::slot_count; ++phase) {
        REQUIRE(writer.reserve_inline(writer.take_phases(1)));
        writer.publish(phase, 0);
    }
    rings[1]->pass(1);
    CHECK(!writer.reserve_inline(segment::slot_count));
    CHECK(writer.laggard().rank == 2);
    rings[2]->pass(1);
    CHECK(writer.reserve_inline(segment::slot_count));
    CHECK(!writer.reserve_inline(segment::slot_count + 1));
}

TEST_CASE("a page outlives its ring until it is read, unless it is revoked, which its readers then notice") {
    for (const bool revoked : {false, true}) {
        const auto segment = make_segment();
        auto rings = connected_rings(segment, false);
        const segment::Offset page = rings[0]->address().page;
        REQUIRE(rings[0]->reserve_inline(rings[0]->take_phases(1)));
        rings[0]->publish(0, 7);
        if (revoked) rings[0]->revoke();
        rings[0].reset();
        const Ring next(segment);
        CHECK((next.address().page == page) == revoked);
        const Ring::Peer& peer = rings[1]->peer(0);
        CHECK((peer.slot(0) == nullptr) == revoked);
        if (revoked) {
            CHECK_THROWS_AS(peer.verify(), LinkFailure);
            continue;
        }
        CHECK_NOTHROW(peer.verify());
        rings[1]->pass(1);
        rings[2]->pass(1);
        CHECK(Ring(segment).address().page == page);
    }
}

TEST_CASE("no two users of a page have the same base, however many come and go") {
    const auto segment = make_segment();
    std::set<std::pair<segment::Offset, uint64_t>> seen;
    for (int user = 0; user < 5000; ++user) {
        const segment::RingAddress address = Ring(segment).address();
        REQUIRE(seen.emplace(address.page, address.base).second);
    }
}

// As in a reduce_scatterv between hosts, where the longest block sets the number of phases.
TEST_CASE("a writer whose short part has been reduced may leave before the step's last phase") {
    const auto segment = make_segment();
    auto rings = connected_rings(segment, false);
    const SegmentStep::Layout layout{.longest = 1 * mib, .reduces = true};
    const Block word{Buffer::input, 0, sizeof(uint32_t)};
    std::array<uint32_t, 1> written{3};
    std::array<uint32_t, 1> sum{4};
    {
        Stepper writer(*rings[0], 0, layout);
        writer.step().write(0, word, 1);
        REQUIRE(run_until_it_waits(writer.start(written)));
        REQUIRE(run_until_it_waits(Stepper(*rings[2], 2, layout).start({})));
    }
    Stepper reader(*rings[1], 1, layout);
    reader.step().reduce(word, {});
    reader.step().operand(0, 0);
    reader.step().operand(word);
    Executor& reading = reader.start(sum);
    REQUIRE(reading.advance());
    REQUIRE(!reading.done());

    const segment::Offset page = rings[0]->address().page;
    rings[0].reset();
    const Ring next(segment);
    REQUIRE(next.address().page == page);
    CHECK(run_until_it_waits(reading));
    CHECK(sum[0] == 7);
}

TEST_CASE("data that was left in the pool is not trusted once its writer has given up") {
    for (const bool gives_up : {false, true}) {
        const auto rings = connected_rings(make_segment(), false);
        constexpr size_t bytes = 64 * kib;
        const auto region = std::make_shared<Region>(bytes);
        const std::span pooled(reinterpret_cast<uint32_t*>(region->bytes().data()), bytes / sizeof(uint32_t));
        std::ranges::fill(pooled, 5);
        Stepper writer(*rings[0], 0, {.longest = bytes});
        writer.step().write(0, {Buffer::input, 0, bytes}, 1);
        Executor& writing = writer.start(pooled, region.get());
        REQUIRE(!run_until_it_waits(writing));

        std::vector<uint32_t> copy(pooled.size());
        Stepper reader(*rings[1], 1, {.longest = bytes});
        reader.step().read(0, 0, {Buffer::output, 0, bytes});
        Executor& reading = reader.start(copy);
        REQUIRE(reading.advance());  // the first of several chunks
        if (gives_up) {
            writing.abandon();
            CHECK_THROWS_AS(run_until_it_waits(reading), LinkFailure);
        } else {
            CHECK(run_until_it_waits(reading));
            CHECK(std::ranges::equal(copy, pooled));
        }
    }
}

TEST_CASE("a frame outside the segment is refused") {
    const auto segment = make_segment();
    CHECK_THROWS_AS(segment->file().at(1024 * mib, 1), Error);
    CHECK_THROWS_AS(segment->file().at(UINT64_MAX, 1), Error);
    CHECK_THROWS_AS(segment->file().at(4 * kib, SIZE_MAX), Error);
}

TEST_CASE("an inbox ignores a descriptor that comes without its key") {
    segment::Inbox inbox;
    const segment::Inbox::Address right = inbox.address();
    REQUIRE(inbox.send({right.name, right.key + 1}, Notice::Kind::hello, 0, segment::File::create()));
    CHECK_THROWS_AS(inbox.take_file(), Error);
    REQUIRE(inbox.send(right, Notice::Kind::hello, 0, segment::File::create()));
    CHECK(inbox.take_file());
}

}  // namespace
}  // namespace comm
