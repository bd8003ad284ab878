// The two ends of a job's connections in one thread, so that a reset can come between any two of their steps.
#include "lib/job/control_mesh.hpp"

#include <doctest/doctest.h>

#include <numeric>
#include <random>
#include <thread>

#include "lib/net/socket.hpp"
#include "tests/net/sockets.hpp"

using namespace comm;

namespace {

constexpr uint64_t link_key = 77;

struct Member {
    explicit Member(const Settings& settings) : connector(settings, log), mesh(connector, settings.keep_alive, log) {}

    void watch(Poller& poller) {
        connector.watch(poller);
        mesh.watch(poller);
    }

    // One round of the control thread.
    void step(Duration wait = {}) {
        Poller poller;
        poller.wake_by(Clock::now() + wait);
        watch(poller);
        poller.wait();
        connector.serve(poller);
        mesh.serve(
            poller, [&](int /*member*/, const ControlMessage& message) { received.push_back(message.communicator); },
            [&](int /*member*/, const Loss& news) { loss = news; });
    }

    void send() { mesh.send(other, {sent++, 0, StatusQuery{}}); }

    [[nodiscard]] bool has_all_of(const Member& sender) const {
        std::vector<uint64_t> expected(sender.sent);
        std::iota(expected.begin(), expected.end(), 0);
        return received == expected;
    }

    Log log{LogLevel::warn, 0};
    Connector connector;
    ControlMesh mesh;
    int other = 0;
    uint64_t sent = 0;
    std::vector<uint64_t> received;
    std::optional<Loss> loss;
};

struct Pair {
    explicit Pair(const Settings& settings = {}) : a(std::in_place, settings), b(std::in_place, settings) {
        for (int self = 0; Member* const member : {&*a, &*b}) {
            member->other = 1 - self;
            member->connector.identify_as(self++, 1234);
            member->connector.add_peer({}, a->connector.port(), true);
            member->connector.add_peer({}, b->connector.port(), true);
        }
    }

    template <class Done>
    void run_until(Done done) {
        for (const Time deadline = Clock::now() + 30s; !done();) {
            REQUIRE(Clock::now() < deadline);
            if (a) a->step(100us);
            if (b) b->step(100us);
        }
    }

    void deliver() {
        run_until(
            [&] { return a->loss || b->loss || (a->received.size() >= b->sent && b->received.size() >= a->sent); });
        REQUIRE_MESSAGE(!a->loss, a->loss.value_or(Loss{}).reason);
        REQUIRE_MESSAGE(!b->loss, b->loss.value_or(Loss{}).reason);
        REQUIRE(a->has_all_of(*b));
        REQUIRE(b->has_all_of(*a));
    }

    void connect() {
        a->send();
        deliver();
        b->send();
        deliver();
    }

    std::optional<Member> a;
    std::optional<Member> b;
};

}  // namespace

TEST_CASE("messages arrive once and in order, whenever and however connections are reset") {
    for (unsigned seed = 0; seed < 100; ++seed) {
        INFO("seed ", seed);
        std::mt19937 random(seed);
        Pair pair;
        for (int resets = 0; resets < 8;) {
            Member& member = random() % 2 == 0 ? *pair.a : *pair.b;
            const std::vector<int> connections = sockets::connections();
            const auto action = random() % 24;
            if (action < 3 && !connections.empty()) {
                const int one = connections[random() % connections.size()];
                if (action == 0) sockets::reset_all();
                if (action == 1) sockets::reset(one);
                if (action == 2) shutdown(one, static_cast<int>(random() % 3));
                ++resets;
            }
            action < 8 ? member.send() : member.step(100us);
        }
        pair.deliver();
    }
}

TEST_CASE_FIXTURE(Pair, "an idle connection that is reset is dialled again, and then wakes neither end") {
    connect();
    sockets::reset_all();
    run_until([until = Clock::now() + 200ms] { return Clock::now() > until; });
    deliver();
    CHECK(sockets::connections().size() >= 2);
    const Time start = Clock::now();
    Poller poller;
    poller.wake_by(start + 200ms);
    a->watch(poller);
    b->watch(poller);
    poller.wait();
    CHECK(Clock::now() - start >= 200ms);
}

TEST_CASE("a sender keeps few messages, even if the receiver never sends one") {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    std::array<ControlChannel, 2> channels;
    for (size_t i = 0; i < 2; ++i) channels[i].add(Connection(Descriptor::from([&] { return ends[i]; })));
    for (int message = 0; message < 1000; ++message) {
        channels[0].send({0, 0, Failure{COMM_ERR_SYSTEM, std::string(kib, 'x')}});
        for (ControlChannel& channel : channels) {
            Poller poller;
            poller.wake_by(Clock::now());
            channel.watch(poller);
            poller.wait();
            channel.receive(poller);
        }
        REQUIRE(channels[0].unacknowledged() <= ControlChannel::acknowledgement_interval / kib + 1);
    }
}

TEST_CASE_FIXTURE(Pair, "a member that dies is known to have exited, after its last message") {
    connect();
    b->send();
    b.reset();
    run_until([&] { return a->loss.has_value(); });
    CHECK(a->loss->exited);
    CHECK(a->received.size() == 2);
}

TEST_CASE("a member that answers no redial is lost, but not for certain, and is heard again if it comes back") {
    Settings settings;
    settings.keep_alive = 2s;
    Pair pair(settings);
    pair.connect();
    sockets::reset_all();
    const Time start = Clock::now();
    int rounds = 0;
    for (; !pair.a->loss && rounds < 100; ++rounds) pair.a->step(10s);
    CHECK(rounds < 10);
    CHECK(Clock::now() - start < 10s);
    CHECK_FALSE(pair.a->loss.value_or(Loss{"", true}).exited);
    pair.a->loss.reset();
    pair.connect();
}

TEST_CASE_FIXTURE(Pair, "redials of a connection that never lasts are spaced out") {
    connect();
    int resets = 0;
    for (const Time end = Clock::now() + 500ms; Clock::now() < end; ++resets) {
        sockets::reset_all();
        connect();
    }
    CHECK(resets < 20);
}

TEST_CASE_FIXTURE(Pair, "a member that closes gets its last message past a reset, and is not dialled again") {
    connect();
    b->send();
    sockets::reset_all();
    const Time deadline = Clock::now() + 1min;
    {
        const std::jthread closing([&] { b->mesh.close(deadline); });
        while (!a->loss && Clock::now() < deadline) a->step(10ms);
    }
    CHECK(Clock::now() < deadline);
    CHECK(a->has_all_of(*b));
    CHECK(a->loss.value_or(Loss{}).exited);  // although its port is still open
    CHECK_FALSE(a->connector.connecting(1, Connector::control_key));
}

TEST_CASE("a link's dial gets past a reset at any of its steps") {
    for (int moment = 1, steps = 2; moment < steps; ++moment) {
        INFO("after step ", moment);
        Pair pair;
        pair.b->connector.expect(link_key);
        pair.a->connector.dial(1, link_key);
        std::optional<Connector::Result> near;
        for (steps = 0; !(near = pair.a->connector.take(link_key)); ++steps) {
            if (steps == moment) sockets::reset_all();
            (steps % 2 == 0 ? pair.a : pair.b)->step(1ms);
        }
        REQUIRE_MESSAGE(static_cast<bool>(near->connection), near->failure);
        std::optional<Connector::Result> far = pair.b->connector.take(link_key);
        REQUIRE(far.has_value());
        near->connection.send(Message(5));
        pair.run_until([&] { return far->connection.receive(5).has_value(); });
    }
}

TEST_CASE_FIXTURE(Pair, "a dial that is reset again and again fails, without proving an exit") {
    b->connector.identify_as(1, 4321);
    a->connector.dial(1, link_key);
    std::optional<Connector::Result> result;
    run_until([&] { return (result = a->connector.take(link_key)).has_value(); });
    CHECK_FALSE(static_cast<bool>(result->connection));
    CHECK_FALSE(result->refused);
}

TEST_CASE("a key that is forgotten leaves no connection behind, however far its dial had got") {
    for (int moment = 0; moment < 10; ++moment) {
        INFO("after step ", moment);
        const size_t before = sockets::connections().size();
        Pair pair;
        pair.b->connector.expect(link_key);
        pair.a->connector.dial(1, link_key);
        for (int step = 0; step < moment; ++step) (step % 2 == 0 ? pair.a : pair.b)->step(1ms);
        pair.a->connector.forget(link_key);
        pair.b->connector.forget(link_key);
        CHECK_FALSE(pair.a->connector.connecting(1, link_key));
        pair.run_until([&] { return sockets::connections().size() == before; });
        CHECK_FALSE(pair.a->connector.take(link_key).has_value());
    }
}

TEST_CASE_FIXTURE(Pair, "a dial that arrives after its key was forgotten is closed, not kept") {
    b->connector.expect(link_key);
    b->connector.forget(link_key);
    const size_t before = sockets::connections().size();
    a->connector.dial(1, link_key);
    run_until([&] { return a->connector.take(link_key).has_value(); });
    CHECK(sockets::connections().size() == before);
    CHECK_FALSE(b->connector.take(link_key).has_value());
}
