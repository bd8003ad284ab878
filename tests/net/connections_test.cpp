// Framing, dialling and accepting, over loopback.
#include <doctest/doctest.h>
#include <sys/resource.h>

#include "lib/net/acceptor.hpp"
#include "lib/net/dialer.hpp"
#include "lib/net/socket.hpp"

using namespace comm;
using namespace std::chrono_literals;

namespace {

template <class Done>
void repeat_until(Done done) {
    for (const Time deadline = Clock::now() + 1min; !done();) REQUIRE(Clock::now() < deadline);
}

template <class Watch>
Poller poll_briefly(Watch watch) {
    Poller poller;
    poller.wake_by(Clock::now() + 10ms);
    watch(poller);
    poller.wait();
    return poller;
}

Connection connect_on_loopback(const Descriptor& listener) {
    Descriptor socket = connect_to(Address::loopback_v4(), port_of(listener));
    repeat_until(
        [&] { return poll_briefly([&](Poller& poller) { poller.watch(socket.get(), POLLOUT); }).ready(socket.get()); });
    REQUIRE(finish_connect(socket) == 0);
    return Connection(std::move(socket));
}

struct ConnectedPair {
    ConnectedPair() {
        repeat_until([&] { return static_cast<bool>(receiver = Connection(accept_from(listener))); });
    }

    Message receive(size_t longest) {
        std::optional<Message> message;
        repeat_until([&] {
            sender.flush();
            message = receiver.receive(longest);
            return message.has_value();
        });
        return message.value_or(Message());
    }

    Descriptor listener = listen_on(0);
    Connection sender = connect_on_loopback(listener);
    Connection receiver;
};

// Accepts and answers, but leaves every connection unidentified.
void serve(Acceptor& acceptor, size_t limit) {
    acceptor.serve(poll_briefly([&](Poller& poller) { acceptor.watch(poller, limit); }),
                   [](Connection&) { return false; });
}

Message hello_of(int job) { return begin_hello().put(job).message(); }

}  // namespace

TEST_CASE_FIXTURE(ConnectedPair, "messages that overfill the socket arrive whole and in order") {
    const Message large(16 * mib, std::byte{7});
    sender.send(large);
    sender.send(Message(3));
    CHECK_FALSE(sender.flushed());
    CHECK((receive(large.size()) == large));
    CHECK(receive(3).size() == 3);
}

TEST_CASE_FIXTURE(ConnectedPair, "a message that is too long is refused") {
    sender.send(Message(4));
    CHECK_THROWS_WITH_AS(receive(3), doctest::Contains("not libcomm's protocol"), Error);
}

TEST_CASE_FIXTURE(ConnectedPair, "a released socket still has the bytes that follow the last message") {
    sender.send(Message(1));
    write_some(sender.socket(), bytes_of(uint8_t{42}));
    receive(1);
    const Descriptor socket = receiver.release();
    uint8_t next = 0;
    repeat_until([&] { return read_some(socket, mutable_bytes_of(next)) == 1; });
    CHECK(next == 42);
}

TEST_CASE("a descriptor may be watched more often than the process may have descriptors") {
    rlimit limit{};
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    const Doorbell doorbell;
    const rlimit low{1024, limit.rlim_max};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &low) == 0);
    const OnExit restore([&] { setrlimit(RLIMIT_NOFILE, &limit); });
    doorbell.ring();
    Poller poller;
    for (int link = 0; link < 2000; ++link) poller.watch(doorbell.descriptor(), POLLIN);
    poller.wait();
    CHECK(poller.ready(doorbell.descriptor()));
}

TEST_CASE("a silent connection gives way to a new one, but only after its grace") {
    for (const Duration grace : {Duration::zero(), forever}) {
        Acceptor acceptor(listen_on(0), grace, Connection::share(hello_of(1)));
        const Connection first = connect_on_loopback(acceptor.listener());
        Connection second = connect_on_loopback(acceptor.listener());
        bool accepted = false;
        for (int round = 0; round < (grace == forever ? 10 : 1000) && !accepted; ++round) {
            serve(acceptor, 1);
            CHECK(acceptor.unidentified() <= 1);
            accepted = second.receive(kib).has_value();
        }
        CHECK(accepted == (grace != forever));
    }
}

TEST_CASE("a dialer passes over silence, a closed port and another job, and tells them apart") {
    const Descriptor silent = listen_on(0);
    const Descriptor closed = listen_on(0);
    Acceptor other(listen_on(0), forever, Connection::share(hello_of(1)));
    Acceptor right(listen_on(0), forever, Connection::share(hello_of(2)));
    Dialer dialer({.answer = hello_of(2)});
    for (const Descriptor* listener : {&silent, &closed, &other.listener(), &right.listener()}) {
        dialer.add(Address::loopback_v4(), port_of(*listener));
    }
    shutdown(closed.get(), SHUT_RDWR);
    const auto& targets = dialer.targets();
    const Dialer::Target* found = nullptr;
    repeat_until([&] {
        serve(targets[2].foreign_since && targets[1].error != 0 ? right : other, 1);
        found = dialer.serve(poll_briefly([&](Poller& poller) { dialer.watch(poller); }));
        return found != nullptr;
    });
    CHECK(found == &targets[3]);
    CHECK(targets[0].error == 0);
    CHECK(targets[1].error == ECONNREFUSED);
    CHECK(targets[2].error == ECONNRESET);
}
