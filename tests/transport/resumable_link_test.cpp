// A link whose paths are in memory, and fail where a seed says.
#include "lib/transport/resumable_link.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "lib/base/hash.hpp"
#include "lib/base/wire.hpp"

namespace comm {
namespace {

std::byte byte_at(uint64_t offset) { return static_cast<std::byte>(mix(1, offset / 8) >> offset % 8 * 8); }

// One direction of a path. Of the bytes sent, some have arrived, and of those some are known to have.
struct Wire {
    Message sent;
    size_t arrived = 0;
    size_t acknowledged = 0;
    size_t read = 0;
    bool failed = false;
    bool sealed = false;
};

// With `direct`, it has the zero-copy part, as an RDMA channel does. Without, it is like a socket.
class MemoryPath final : ByteStream, ZeroCopy, Resumable, public Link {
public:
    MemoryPath(std::shared_ptr<Wire> out, std::shared_ptr<Wire> in, bool direct, std::mt19937& random)
        : Link({.stream = *this, .zero_copy = direct ? this : nullptr, .resumable = this}),
          out_(std::move(out)),
          in_(std::move(in)),
          random_(random) {}

    void arm(Interest /*interest*/, Poller& /*poller*/) override {}

private:
    size_t send(Bytes head, Bytes body) override {
        check();
        const size_t bytes = std::min<size_t>(head.size() + body.size(), random_() % (size_t{2} << random_() % 17));
        const Bytes first = head.first(std::min(bytes, head.size()));
        out_->sent.insert(out_->sent.end(), first.begin(), first.end());
        out_->sent.insert(out_->sent.end(), body.begin(), body.begin() + static_cast<ptrdiff_t>(bytes - first.size()));
        return bytes;
    }
    Bytes peek(size_t /*least*/, size_t /*wanted*/) override {
        if (in_->read == in_->arrived && !in_->sealed) check();
        const Bytes unread = Bytes(in_->sent).first(in_->arrived).subspan(in_->read);
        shown_.assign(unread.begin(), unread.begin() + std::min<ptrdiff_t>(std::ssize(unread), 1 + random_() % 9000));
        return shown_;
    }
    void consume(size_t bytes) override { in_->read += bytes; }
    size_t receive(MutableBytes into) override { return receive_by_copy(into); }

    size_t send(Bytes head, Bytes body, Region* /*region*/) override { return send(head, body); }
    Ticket ticket() override { return out_->sent.size(); }
    bool completed(Ticket ticket) override { return ticket <= out_->acknowledged; }
    size_t receive(MutableBytes into, Region& /*region*/) override { return receive_by_copy(into); }
    void revoke() noexcept override {}

    uint64_t kept_by_peer() override { return out_->acknowledged; }
    void check() override {
        if (out_->failed) throw Error(COMM_ERR_PEER_LOST, "the path was cut");
    }
    uint64_t seal() override {
        in_->sealed = true;
        return in_->arrived;
    }

    std::shared_ptr<Wire> out_;
    std::shared_ptr<Wire> in_;
    std::mt19937& random_;
    Message shown_;
};

struct Pair {
    explicit Pair(unsigned seed, std::optional<bool> direct = {}) : random(seed), always_direct(direct) {
        auto [one, other] = new_paths();
        a.emplace(std::move(one), [this] { ++failures; });
        b.emplace(std::move(other), [this] { ++failures; });
    }

    std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>> new_paths() {
        wires = {std::make_shared<Wire>(), std::make_shared<Wire>()};
        const bool direct = always_direct.value_or(random() % 2 == 0);
        return {std::make_unique<MemoryPath>(wires[0], wires[1], direct, random),
                std::make_unique<MemoryPath>(wires[1], wires[0], direct, random)};
    }

    void deliver_some() {
        Wire& wire = *wires[random() % 2];
        if (wire.failed) return;
        wire.acknowledged += random() % (wire.arrived - wire.acknowledged + 1);
        wire.arrived += random() % (wire.sent.size() - wire.arrived + 1);
    }

    void cut() { wires[0]->failed = wires[1]->failed = true; }

    void change_path() {
        a->suspend();
        b->suspend();
        const uint64_t at_a = a->seal();
        const uint64_t at_b = b->seal();
        auto [one, other] = new_paths();
        a->resume(std::move(one), at_b);
        b->resume(std::move(other), at_a);
    }

    std::mt19937 random;
    std::optional<bool> always_direct;
    std::array<std::shared_ptr<Wire>, 2> wires;
    std::optional<ResumableLink> a;
    std::optional<ResumableLink> b;
    int failures = 0;
};

// Sends a known stream in steps of any size, and spoils each buffer as soon as it is allowed to.
struct Source {
    Link& link;
    std::mt19937& random;
    uint64_t offset = 0;
    Message step = {};
    size_t done = 0;
    bool in_place = false;
    std::deque<std::pair<Message, Ticket>> unsettled = {};

    void advance() {
        for (; !unsettled.empty() && link.completed(unsettled.front().second); unsettled.pop_front()) {
            std::ranges::fill(unsettled.front().first, std::byte{});
        }
        if (step.empty()) {
            step.resize(16 + random() % (size_t{2} << random() % 18));
            for (std::byte& byte : step) byte = byte_at(offset++);
            in_place = random() % 2 == 0;
        }
        const Bytes head = Bytes(step).first(16).subspan(std::min<size_t>(done, 16));
        const Bytes body = Bytes(step).subspan(std::max<size_t>(done, 16));
        done += in_place ? link.send_in_place(nullptr, head, body) : link.stream().send(head, body);
        if (!in_place) std::ranges::fill(std::span(step).first(done), std::byte{});
        if (done < step.size()) return;
        done = 0;
        unsettled.emplace_back(std::exchange(step, {}), in_place ? link.ticket() : 0);
    }
};

struct Sink {
    Link& link;
    std::mt19937& random;
    uint64_t offset = 0;

    void advance() {
        REQUIRE(link.zero_copy()->consumed() == offset);
        Message into(1 + random() % 30000);
        if (random() % 2 == 0) return take(Bytes(into).first(link.stream().receive(into)));
        const size_t least = size_t{1} << random() % 6;
        const Bytes arrived = link.stream().peek(least, into.size());
        if (arrived.empty()) return;
        REQUIRE(arrived.size() >= least);
        const Bytes part = arrived.first(1 + random() % arrived.size());
        take(part);
        link.stream().consume(part.size());
    }

    void take(Bytes bytes) {
        REQUIRE(std::ranges::all_of(bytes, [this](std::byte byte) { return byte == byte_at(offset++); }));
    }
};

TEST_CASE("every byte arrives once and in order, wherever paths fail or are replaced") {
    for (unsigned seed = 0; seed < 30; ++seed) {
        CAPTURE(seed);
        Pair pair(seed);
        std::array sources{Source{*pair.a, pair.random}, Source{*pair.b, pair.random}};
        std::array sinks{Sink{*pair.a, pair.random}, Sink{*pair.b, pair.random}};
        for (int turn = 0; std::min(sinks[0].offset, sinks[1].offset) < mib; ++turn) {
            REQUIRE(turn < 1'000'000);
            const auto choice = pair.random() % 400;
            if (choice == 0) pair.cut();
            if (choice == 1 || (choice < 20 && pair.a->failure())) pair.change_path();
            if (choice % 4 == 0) sources[pair.random() % 2].advance();
            if (choice % 4 == 1) pair.deliver_some();
            if (choice % 4 >= 2) sinks[pair.random() % 2].advance();
        }
        CHECK(pair.failures > 0);
    }
}

TEST_CASE("a failed link stands still until it is final, and what had arrived can be read even then") {
    Pair pair(1);
    const uint64_t value = 42;
    for (size_t sent = 0; sent < sizeof value;) sent += pair.a->stream().send(bytes_of(value).subspan(sent), {});
    pair.wires[0]->arrived = sizeof value;
    pair.cut();
    ByteStream& stream = pair.b->stream();
    CHECK(stream.send(bytes_of(value), {}) == 0);
    CHECK(pair.failures == 1);
    pair.b->make_final();
    CHECK(load<uint64_t>(stream.peek(sizeof value, sizeof value)) == value);
    stream.consume(sizeof value);
    CHECK_THROWS_WITH(stream.peek(1, 1), "the path was cut");
}

TEST_CASE("a send that the peer has acknowledged completes, though the path then fails and the peer leaves") {
    for (const bool direct : {false, true}) {
        CAPTURE(direct);
        Pair pair(5, direct);
        const Message body(ZeroCopy::smallest_direct);
        Link& link = *pair.a;
        for (size_t sent = 0; sent < body.size();) sent += link.send_in_place(nullptr, {}, Bytes(body).subspan(sent));
        pair.wires[0]->arrived = pair.wires[0]->acknowledged = body.size();
        pair.cut();
        pair.a->check();
        pair.a->make_final();
        CHECK(link.completed(link.ticket()));
    }
}

TEST_CASE("paths that fail without bringing a byte are counted, until one does") {
    Pair pair(2);
    while (pair.a->stream().send(bytes_of(uint64_t{}), {}) == 0) {
    }
    for (int path = 1; path <= 4; ++path) {
        while (!pair.a->replay()) {
        }
        if (path == 4) pair.wires[0]->arrived = 1;
        pair.cut();
        pair.a->check();
        pair.change_path();
        CHECK(pair.a->fruitless_paths() == path % 4);
    }
}

TEST_CASE("a peer that claims bytes which were never sent is refused") {
    Pair pair(3);
    pair.a->suspend();
    CHECK_THROWS_WITH(pair.a->resume(pair.new_paths().first, 1), doctest::Contains("a peer has 1 bytes"));
}

TEST_CASE("data on a GPU is never read by a path that cannot reach it") {
    Pair pair(4, true);
    const Mapping memory(mib);
    Region on_gpu(memory.bytes(), GpuMemory{});
    while (pair.a->send_in_place(&on_gpu, {}, memory.bytes()) == 0) {
    }
    pair.always_direct = false;
    CHECK_THROWS_WITH(pair.change_path(), doctest::Contains("read from the GPU"));
    Link& link = *pair.a;
    CHECK_FALSE(link.completed(link.ticket()));
}

}  // namespace
}  // namespace comm
