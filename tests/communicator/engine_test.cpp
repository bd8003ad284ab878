// The engine of a one-rank communicator, whose calls run on a processor that the test can stop and fail. That fixes the
// order of events, with no sleeps and no races.
#include <doctest/doctest.h>

#include <future>
#include <semaphore>

#include "lib/communicator/communicator.hpp"

namespace comm {
namespace {

// Notes which thread worked on which value. It stops at `gate`, and throws at `poison`.
class ScriptedProcessor final : public Processor {
public:
    static constexpr int gate = -1;
    static constexpr int poison = -2;

    [[nodiscard]] size_t longest_turn() const override { return mib; }
    Link& adapt(Link& link, Lane /*lane*/, int /*peer*/) override { return link; }
    void copy(MutableBytes to, Bytes from, size_t /*total*/) override {
        const int value = load<int>(from);
        values.push_back(value);
        threads.push_back(std::this_thread::get_id());
        if (value == gate) {
            at_gate.release();
            opened.acquire();
        }
        if (value == poison) throw std::runtime_error("poisoned");
        copy_bytes(to, from);
    }
    size_t reduce(MutableBytes /*to*/, std::span<const std::byte* const> /*operands*/, const Reduction& /*reduction*/,
                  Division /*division*/, bool /*shared*/) override {
        throw std::logic_error("no test reduces");
    }
    void deliver(MutableBytes to, Message message, Link& /*link*/) override { copy_bytes(to, message); }

    std::binary_semaphore at_gate{0};
    std::binary_semaphore opened{0};
    std::vector<int> values;
    std::vector<std::thread::id> threads;
};

struct Fixture {
    static std::unique_ptr<Communicator> alone() {
        Settings settings;
        settings.transports = {"shm"};
        settings.device = COMM_HOST;
        settings.timeout = std::chrono::minutes(1);
        return Communicator::init(
            0, 1, [](Bytes mine, MutableBytes all, Duration) { copy_bytes(all, mine); }, settings);
    }

    Fixture() = default;
    Fixture(const Fixture&) = delete;
    Fixture& operator=(const Fixture&) = delete;
    ~Fixture() { communicator->close(); }

    // From a new buffer that holds `value` to another, which is then `buffers.back()`.
    Call call(CallKind kind, int value) {
        Call made(kind, processor);
        made.signature.count = sizeof value;
        made.signature.dtype = COMM_UINT8;
        if (kind != CallKind::recv) made.input = bytes_of(buffers.emplace_back(value));
        if (kind != CallKind::send) made.output = mutable_bytes_of(buffers.emplace_back(0));
        return made;
    }
    Call broadcast(int value) { return call(CallKind::broadcast, value); }

    std::shared_ptr<Request> submit(Call made, std::optional<Duration> patience = {}) {
        auto request = std::make_shared<Request>();
        const auto owned = std::make_shared<const Call>(std::move(made));
        engine.submit(request->arm({&owned, 1}), patience);
        return request;
    }

    // Another thread's blocking call, which is the driver and stands at the gate when this returns.
    std::future<void> block_a_caller() {
        auto running = std::async(std::launch::async,
                                  [this, made = broadcast(ScriptedProcessor::gate)]() mutable { engine.run(made); });
        processor.at_gate.acquire();
        return running;
    }

    ScriptedProcessor processor;
    std::deque<int> buffers;
    std::unique_ptr<Communicator> communicator = alone();
    Engine& engine = communicator->engine();
    std::thread::id self = std::this_thread::get_id();
};

TEST_CASE_FIXTURE(Fixture, "a caller with nothing else in flight runs its own call, and may run it again") {
    Call repeated = broadcast(7);
    for (int run = 0; run < 2; ++run) {
        buffers.back() = 0;
        engine.run(repeated);
        CHECK(buffers.back() == 7);
        CHECK(engine.idle());
    }
    CHECK(submit(broadcast(8), Duration::zero())->done());
    CHECK(processor.threads == std::vector(3, self));
}

TEST_CASE_FIXTURE(Fixture, "a call that nobody drives is run by the progress thread") {
    submit(broadcast(7))->wait();
    CHECK(buffers.back() == 7);
    CHECK(processor.threads.at(0) != self);
}

TEST_CASE_FIXTURE(Fixture, "calls submitted behind a driver run in order, and outlive its own call") {
    std::future<void> blocked = block_a_caller();
    std::vector<std::shared_ptr<Request>> requests;
    for (int value = 1; value <= 3; ++value) requests.push_back(submit(broadcast(value), forever));
    for (const auto& request : requests) CHECK_FALSE(request->done());
    CHECK_FALSE(engine.idle());

    processor.opened.release();
    blocked.get();
    for (const auto& request : requests) request->wait();
    CHECK(processor.values == std::vector{ScriptedProcessor::gate, 1, 2, 3});
}

TEST_CASE_FIXTURE(Fixture, "a receive that waits holds up no collective, and ends when its send comes") {
    const std::shared_ptr<Request> receive = submit(call(CallKind::recv, 0), Duration::zero());
    const int& received = buffers.back();
    Call collective = broadcast(1);
    engine.run(collective);
    CHECK_FALSE(receive->done());

    Call send = call(CallKind::send, 42);
    engine.run(send);
    receive->wait();
    CHECK(received == 42);
}

TEST_CASE_FIXTURE(Fixture, "a failure spares what finished before it, and ends all else with its cause") {
    std::future<void> blocked = block_a_caller();
    const std::shared_ptr<Request> before = submit(broadcast(1));
    std::vector failing{submit(call(CallKind::recv, 0)), submit(broadcast(ScriptedProcessor::poison)),
                        submit(broadcast(2))};
    processor.opened.release();
    blocked.get();
    before->wait();

    failing.front()->wait_until(Clock::now() + forever);
    failing.push_back(submit(broadcast(3)));
    for (const auto& request : failing) CHECK_THROWS_WITH(request->wait(), doctest::Contains("failed: poisoned"));
    Call late = broadcast(4);
    CHECK_THROWS_WITH(engine.run(late), doctest::Contains("failed: poisoned"));
    CHECK(processor.values == std::vector{ScriptedProcessor::gate, 1, ScriptedProcessor::poison});
}

TEST_CASE_FIXTURE(Fixture, "an abort ends a call that waits") {
    const std::shared_ptr<Request> receive = submit(call(CallKind::recv, 0), Duration::zero());
    communicator->abort();
    CHECK_THROWS_WITH(receive->wait(), doctest::Contains("aborted the communicator"));
}

TEST_CASE_FIXTURE(Fixture, "a call holds its buffers until it is done, and no longer") {
    Call receive = call(CallKind::recv, 0);
    receive.output_hold = std::make_shared<Region>(receive.output);
    const std::weak_ptr<Region> held = receive.output_hold;
    const std::shared_ptr<Request> request = submit(std::move(receive), Duration::zero());
    CHECK_FALSE(held.expired());

    submit(call(CallKind::send, 1));
    request->wait();
    CHECK(held.expired());
}

}  // namespace
}  // namespace comm
