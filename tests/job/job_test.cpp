// What the control thread keeps and does for each communicator.
#include "lib/job/job.hpp"

#include <doctest/doctest.h>

#include "lib/base/hash.hpp"
#include "lib/job/link_attempt.hpp"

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

// Its links never prove themselves.
struct Mute final : Transport {
    struct Attempt final : Handshake {
        [[nodiscard]] Message address() const override { return {}; }
        void connect(Bytes /*peer_address*/) override {}
        std::unique_ptr<Link> prove() override { return nullptr; }
        [[nodiscard]] Duration longest_proof() const override { return 1ms; }
    };

    [[nodiscard]] const char* name() const override { return "mute"; }
    [[nodiscard]] bool crosses_hosts() const override { return true; }
    [[nodiscard]] LinkCost cost() const override { return {}; }
    std::unique_ptr<Handshake> prepare(const Pairing& /*pairing*/) override { return std::make_unique<Attempt>(); }
};

std::shared_ptr<Job> job_of_one() {
    Settings settings;
    settings.transports = {"tcp"};
    settings.socket_ifname = {.text = "lo", .entries = {{"lo", {}}}};
    const auto allgather = [](Bytes mine, MutableBytes all, Duration /*timeout*/) { copy_bytes(all, mine); };
    return std::make_shared<Job>(0, 1, allgather, settings);
}

}  // namespace

TEST_CASE("the control thread gives turns only to the communicators that ask for one") {
    std::vector<Counting> subscribers(1000);
    const std::shared_ptr<Job> owner = job_of_one();
    Job& job = *owner;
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

TEST_CASE("a burst of requests makes only those communicators due, and none is lost if there are too many") {
    Agenda agenda;
    for (uint64_t id = 0; id < 1000; ++id) agenda.add(id);
    for (uint64_t id = 0; id < 500; ++id) agenda.request(id);
    CHECK(agenda.due(Clock::now()).size() == 500);

    agenda.set_all(Time::max());
    for (int repeat = 0; repeat < 1000; ++repeat) agenda.request(0);
    agenda.request(7);
    agenda.add(1000);
    CHECK(std::ranges::count(agenda.due(Clock::now()), 7) == 1);
}

TEST_CASE("a link's proof runs out of time only once the peer is known to have been running") {
    using enum LinkSetup::Stage;
    for (const LinkSetup::Stage sign_of_life : {overdue, proven}) {
        const CommInfo info{job_of_one(), 0, 0, {0}, Log(LogLevel::warn, 0)};
        const Job::Lock lock = info.job->lock();
        Waker waker(info.job->doorbells());
        Mute transport;
        LinkAttempt attempt(info, waker, {0, Lane::messages, 0, {&transport}, Pairing::Purpose::first});
        const auto fails_after = [&](LinkSetup::Stage stage) {
            attempt.on_setup({Lane::messages, 0, 0, stage, {}});
            const Time later = Clock::now() + 20ms;
            while (Clock::now() < later) std::this_thread::sleep_for(1ms);
            attempt.advance();
            return attempt.exhausted();
        };
        CHECK_FALSE(fails_after(connected));
        CHECK(fails_after(sign_of_life));
    }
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
