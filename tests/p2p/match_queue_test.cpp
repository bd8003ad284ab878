// Two match queues on one thread, over a link in memory. A seed decides the order of everything.
#include "lib/p2p/match_queue.hpp"

#include <doctest/doctest.h>

#include <deque>
#include <map>
#include <numeric>
#include <random>

#include "lib/collective/host_processor.hpp"

namespace comm {
namespace {

// One end of a link. What the other end sends becomes visible as `arrive` is called.
class MemoryLink final : ByteStream, public Link {
public:
    explicit MemoryLink(size_t capacity) : Link({.stream = *this}), capacity_(capacity) {}

    void arrive(size_t most) { arrived_ += std::min(most, held_.size() - arrived_); }
    void arm(Interest /*interest*/, Poller& /*poller*/) override {}

    MemoryLink* other = nullptr;
    size_t consumed = 0;

private:
    size_t send(Bytes head, Bytes body) override {
        const size_t before = other->held_.size();
        for (const Bytes part : {head, body}) {
            const Bytes taken = part.first(std::min(part.size(), capacity_ - other->held_.size()));
            other->held_.insert(other->held_.end(), taken.begin(), taken.end());
        }
        return other->held_.size() - before;
    }
    Bytes peek(size_t least, size_t /*wanted*/) override { return Bytes(held_).first(arrived_ < least ? 0 : arrived_); }
    void consume(size_t bytes) override {
        held_.erase(held_.begin(), held_.begin() + static_cast<ptrdiff_t>(bytes));
        arrived_ -= bytes;
        consumed += bytes;
    }
    size_t receive(MutableBytes into) override { return receive_by_copy(into); }

    size_t capacity_;
    Message held_;
    size_t arrived_ = 0;
};

Message pattern(size_t bytes, size_t first) {
    Message message(bytes);
    for (std::byte& byte : message) byte = static_cast<std::byte>(first++ % 251);
    return message;
}

struct Posted {
    Posted(CallKind kind, Processor& host, int tag, Message contents) : bytes(std::move(contents)), call(kind, host) {
        call.tag = tag;
        if (kind == CallKind::send) call.input = bytes;
        if (kind == CallKind::recv) call.output = bytes;
    }

    Message bytes;
    Call call;
    Task task{call};
};

struct Rank {
    explicit Rank(size_t capacity) : link(capacity) {}

    Posted& post(CallKind kind, int tag, Message bytes) {
        Posted& made = posted.emplace_back(kind, host, tag, std::move(bytes));
        queue.post(made.task);
        return made;
    }
    Posted& send(int tag, Message bytes) { return post(CallKind::send, tag, std::move(bytes)); }
    Posted& receive(int tag, size_t bytes) { return post(CallKind::recv, tag, Message(bytes)); }

    // As the engine does, which leaves a queue without tasks alone.
    bool advance() {
        std::vector<Task*> completed;
        const bool moved = queue.busy() && queue.advance(link, completed);
        for (Task* const task : completed) REQUIRE_FALSE(std::exchange(task->done, true));
        return moved;
    }

    HostProcessor host;
    MemoryLink link;
    OpenReceives open;
    MatchQueue queue{0, open};
    std::deque<Posted> posted;
};

struct Pair {
    explicit Pair(size_t capacity = 64 * kib) : a(capacity), b(capacity) {
        a.link.other = &b.link;
        b.link.other = &a.link;
    }

    // Runs until nothing can move.
    void settle() {
        for (bool moved = true; moved;) {
            moved = false;
            for (Rank* const rank : {&a, &b}) {
                rank->link.arrive(SIZE_MAX);
                moved |= rank->advance();
            }
            if (moved) continue;
            a.link.arrive(SIZE_MAX);
            moved = a.advance();
        }
    }

    Rank a;
    Rank b;
};

TEST_CASE_FIXTURE(Pair, "a small send ends before its receive is posted, and a large one only after") {
    const Posted& small = a.send(1, pattern(32 * kib, 1));
    const Posted& large = a.send(2, pattern(32 * kib + 1, 2));
    settle();
    CHECK(small.task.done);
    CHECK_FALSE(large.task.done);

    const Posted& of_large = b.receive(2, large.bytes.size());
    settle();
    CHECK(large.task.done);
    CHECK(of_large.bytes == large.bytes);
    const Posted& of_small = b.receive(1, small.bytes.size());
    settle();
    CHECK(of_small.task.done);
    CHECK(of_small.bytes == small.bytes);
}

TEST_CASE_FIXTURE(Pair, "unexpected messages take a bounded amount of memory, and all still arrive") {
    constexpr size_t messages = 200;
    const Posted& last = b.receive(1, 1);  // keeps the receiver reading
    for (size_t i = 0; i < messages; ++i) a.send(0, pattern(30 * kib, i));
    a.send(1, pattern(1, 0));
    settle();
    CHECK(last.task.done);
    CHECK(b.link.consumed > mib - 64 * kib);
    CHECK(b.link.consumed < mib + 64 * kib);

    for (size_t i = 0; i < messages; ++i) {
        const Posted& next = b.receive(0, 30 * kib);
        settle();
        REQUIRE(next.bytes == pattern(30 * kib, i));
    }
    CHECK_FALSE(a.queue.busy());
}

TEST_CASE("131,072 short messages go without a rendezvous, and no more") {
    constexpr size_t most = 131'072;
    Pair pair(4 * kib);
    pair.b.receive(1, 1);  // keeps the receiver reading
    for (size_t i = 0; i < most + 5; ++i) pair.a.send(0, Message(i % 2 * 64));
    pair.settle();
    CHECK(pair.a.queue.pending().size() == 5);
}

TEST_CASE("thousands of messages in flight match by tag, whichever side comes first") {
    constexpr int messages = 20'000;  // beyond the credit, so that the later ones take a rendezvous if unexpected
    constexpr size_t length = 100;
    for (const bool unexpected : {false, true}) {
        Pair pair(4 * kib);
        std::vector<int> tags(messages);
        std::iota(tags.begin(), tags.end(), -messages / 2);
        const auto message_of = [](int tag) {
            Message message(bytes_of(tag).begin(), bytes_of(tag).end());
            message.resize(length);
            return message;
        };
        const auto send_all = [&] {
            for (const int tag : tags) pair.a.send(tag, message_of(tag));
            pair.settle();
        };
        const Posted& never = pair.b.receive(messages, 1);  // keeps the receiver reading
        if (unexpected) send_all();
        std::vector<int> shuffled = tags;
        std::ranges::shuffle(shuffled, std::mt19937(1));
        for (const int tag : shuffled) pair.b.receive(tag, length);
        unexpected ? pair.settle() : send_all();

        CHECK_FALSE(pair.a.queue.busy());
        CHECK(pair.b.queue.pending().size() == 1);
        CHECK(pair.b.queue.pending().oldest() == &never.task);
        const auto is_right = [&](const Posted& one) { return one.bytes == message_of(one.call.tag); };
        CHECK(std::ranges::count_if(pair.b.posted, is_right) == messages);
    }
}

TEST_CASE("finding a message among many compares few keys") {
    struct Key {
        int value;
        size_t* comparisons;

        auto operator<=>(const Key& other) const { return ++*comparisons, value <=> other.value; }
        bool operator==(const Key& other) const { return std::is_eq(*this <=> other); }
    };
    constexpr int items = 1 << 14;
    size_t comparisons = 0;
    KeyedFifo<Key, int> queue;
    for (int i = 0; i < 2 * items; ++i) queue.push({i % items, &comparisons}, i);
    for (int key = items - 1; key >= 0; --key) {
        REQUIRE(queue.pop({key, &comparisons}) == key);
        REQUIRE(queue.pop({key, &comparisons}) == key + items);
    }
    CHECK(queue.empty());
    CHECK(comparisons < 200 * items);
}

TEST_CASE("a receive of another size is refused, whichever of the two comes first") {
    for (const size_t bytes : {size_t{100}, 100 * kib}) {
        for (const bool unexpected : {false, true}) {
            Pair pair;
            pair.b.receive(9, 1);  // keeps the receiver reading
            pair.a.send(0, pattern(bytes, 0));
            if (unexpected) pair.settle();
            const auto receive = [&] {
                pair.b.receive(0, bytes + 1);
                pair.settle();
            };
            CHECK_THROWS_AS(receive(), SizeMismatch);
        }
    }
}

TEST_CASE_FIXTURE(Pair, "bytes that are no header of the protocol are an error") {
    b.receive(0, 8);
    a.link.stream().send(pattern(24, 200), {});
    CHECK_THROWS_WITH(settle(), doctest::Contains("out of turn"));
}

TEST_CASE("messages of one tag match in order, under any interleaving of posts, arrivals and turns") {
    constexpr std::array<size_t, 8> sizes{0, 1, 40, 3000, 32 * kib - 1, 32 * kib, 32 * kib + 1, 70 * kib};
    for (unsigned seed = 0; seed < 60; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        Pair pair(size_t{512} << random() % 10);

        // The receives of a tag are posted in the order of its sends, and all else in any order.
        struct Flow {
            Rank* from;
            Rank* to;
            int tag;
            std::vector<Message> messages{};
            size_t sent = 0;
            std::vector<const Posted*> receives{};
        };
        std::vector<Flow> flows;
        size_t unposted = 0;
        for (int tag = 0; tag < 6; ++tag) {
            Flow& flow =
                flows.emplace_back(tag % 2 == 0 ? Flow{&pair.a, &pair.b, tag / 2} : Flow{&pair.b, &pair.a, tag / 2});
            for (size_t i = random() % 40; i > 0; --i) flow.messages.push_back(pattern(sizes[random() % 8], random()));
            unposted += 2 * flow.messages.size();
        }
        const size_t receive_share = 1 + random() % 8;  // of 10, so that some seeds exhaust the credit
        while (unposted > 0) {
            Flow& flow = flows[random() % flows.size()];
            if (random() % 10 >= receive_share) {
                if (flow.sent < flow.messages.size()) flow.from->send(flow.tag, flow.messages[flow.sent++]), --unposted;
            } else if (flow.receives.size() < flow.messages.size()) {
                flow.receives.push_back(&flow.to->receive(flow.tag, flow.messages[flow.receives.size()].size()));
                --unposted;
            }
            for (size_t turns = random() % 6; turns > 0; --turns) {
                Rank& rank = random() % 2 == 0 ? pair.a : pair.b;
                rank.link.arrive(random() % (size_t{2} << random() % 18));
                rank.advance();
            }
        }
        pair.settle();

        REQUIRE_FALSE(pair.a.queue.busy());
        REQUIRE_FALSE(pair.b.queue.busy());
        for (const Flow& flow : flows) {
            for (size_t i = 0; i < flow.messages.size(); ++i) REQUIRE(flow.receives[i]->bytes == flow.messages[i]);
        }
    }
}

}  // namespace
}  // namespace comm
