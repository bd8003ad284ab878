// What the control thread keeps and does for each communicator.
#include "lib/job/job.hpp"

#include <doctest/doctest.h>

#include "lib/base/hash.hpp"

using namespace comm;

namespace {

struct Counting final : Job::Subscriber {
    void on_message(int /*member*/, const ControlMessage& /*message*/) override {}
    void on_loss(int /*member*/, const Loss& /*loss*/) override {}
    void on_local_error(const Error& /*error*/) override {}
    Time tick(Poller& /*poller*/) override { return ++ticks == 1 ? again : Time::max(); }

    int ticks = 0;
    Time again = Time::max();
};

}  // namespace

TEST_CASE("the control thread gives turns only to the communicators that ask for one") {
    std::vector<Counting> subscribers(1000);
    Settings settings;
    settings.transports = {"tcp"};
    settings.socket_ifname = {.text = "lo", .entries = {{"lo", {}}}};
    Job job(0, 1, [](Bytes mine, MutableBytes all, Duration /*timeout*/) { copy_bytes(all, mine); }, settings);
    Job::Lock lock = job.lock();
    for (uint64_t id = 0; id < subscribers.size(); ++id) job.subscribe(id, subscribers[id]);
    subscribers.front().again = Clock::now() + 50ms;
    const auto await = [&](const Counting& one, int ticks) {
        REQUIRE(job.wait(lock, Clock::now() + 1min, [&] { return one.ticks >= ticks; }));
    };
    for (uint64_t id = 0; id < subscribers.size(); ++id) {
        job.wake(id);
        await(subscribers[id], 1);
    }
    await(subscribers.front(), 2);
    CHECK(std::ranges::count(subscribers, 1, &Counting::ticks) == 999);

    for (uint64_t id = 0; id < subscribers.size(); ++id) job.wake(id);
    await(subscribers.back(), 2);
    CHECK(std::ranges::count(subscribers, 2, &Counting::ticks) == 999);
}

TEST_CASE("a forgotten shrink is never taken for an ordinary destroy, and the reverse is rare") {
    const auto is_ordinary = [](uint64_t number) { return number % 2 == 0; };
    Tombstones tombstones;
    for (uint64_t number = 0; number < 2000; ++number)
        tombstones.add({{mix(0, number), 0, Vote{}}}, is_ordinary(number));
    int kept = 0;
    int doubted = 0;
    for (uint64_t number = 0; number < 2000; ++number) {
        const Content answer = tombstones.answer(mix(0, number)).front().content;
        if (const auto* const forgotten = std::get_if<Forgotten>(&answer)) {
            CHECK((is_ordinary(number) || !forgotten->ordinary));
            doubted += is_ordinary(number) && !forgotten->ordinary ? 1 : 0;
        } else {
            CHECK(number >= 2000 - 64);
            ++kept;
        }
    }
    CHECK(kept == 64);
    CHECK(doubted < 10);
}
