// A callback that should be overtaken and is not shows as a hang, which the test's time limit ends.
#include "lib/call/callback_queue.hpp"

#include <doctest/doctest.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

#include "lib/base/system.hpp"

using comm::CallbackQueue;
using namespace std::chrono_literals;

namespace {

// Long enough for a callback to start if it wrongly could. No test fails for taking longer.
constexpr auto a_while = 100ms;

// Polls, which the queue does not take for a wait.
void sleep_until(const std::function<bool()>& condition) {
    while (!condition()) std::this_thread::sleep_for(1ms);
}

struct Flag {
    void raise() { raised = true; }
    void poll() const {
        sleep_until([this] { return raised.load(); });
    }
    void wait() const {
        const CallbackQueue::Waiting waiting;
        poll();
    }

    std::atomic<bool> raised = false;
};

int callback_threads() {
    int count = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        count += static_cast<int>(comm::first_line(task.path() / "comm") == "comm-callbacks");
    }
    return count;
}

// No thread can start while it lives, since no stack is that large.
class NoThreads {
public:
    NoThreads() {
        pthread_getattr_default_np(&before_);
        pthread_attr_t huge;
        pthread_attr_init(&huge);
        pthread_attr_setstacksize(&huge, size_t{1} << 60);
        pthread_setattr_default_np(&huge);
        pthread_attr_destroy(&huge);
    }
    NoThreads(const NoThreads&) = delete;
    NoThreads& operator=(const NoThreads&) = delete;
    ~NoThreads() {
        pthread_setattr_default_np(&before_);
        pthread_attr_destroy(&before_);
    }

private:
    pthread_attr_t before_{};
};

}  // namespace

void post(CallbackQueue& queue, const std::function<void()>& callback) { queue.post({callback}); }

TEST_CASE("callbacks run one at a time and in order, and destroying the queue waits for them") {
    std::vector<int> expected(1000);
    std::iota(expected.begin(), expected.end(), 0);
    std::vector<int> order;
    {
        CallbackQueue queue;
        for (const int number : expected) post(queue, [&order, number] { order.push_back(number); });
    }
    CHECK((order == expected));
}

TEST_CASE("a slow callback is not overtaken") {
    Flag released;
    std::mutex mutex;
    std::function<void()> slow;
    SUBCASE("sleeping") {
        slow = [] { std::this_thread::sleep_for(a_while); };
    }
    SUBCASE("computing") {
        slow = [&] {
            while (!released.raised) {
            }
        };
    }
    SUBCASE("taking a mutex") {
        slow = [&] { const std::scoped_lock lock(mutex); };
    }
    Flag finished;
    CallbackQueue queue;
    std::unique_lock held(mutex);
    post(queue, [&] {
        slow();
        finished.raise();
    });
    post(queue, [&] { CHECK(finished.raised); });
    std::this_thread::sleep_for(a_while);
    held.unlock();
    released.raise();
}

TEST_CASE("a callback in a wait of the library is overtaken, by one that was posted before or after it began") {
    Flag waiting;
    Flag posted;
    Flag first;
    Flag second;
    CallbackQueue queue;
    post(queue, [&] {
        posted.poll();
        const CallbackQueue::Waiting outer;
        first.wait();
        waiting.raise();
        second.poll();  // the inner guard's end has not ended the outer one
    });
    post(queue, [&] { first.raise(); });
    posted.raise();
    waiting.poll();
    post(queue, [&] { second.raise(); });
}

TEST_CASE("a callback that waits on a condition variable is overtaken") {
    std::mutex mutex;
    std::condition_variable changed;
    bool released = false;
    CallbackQueue queue;
    post(queue, [&] {
        std::unique_lock lock(mutex);
        changed.wait(lock, [&] { return released; });
    });
    post(queue, [&] {
        std::unique_lock lock(mutex);
        CHECK(changed.wait_for(lock, 1h, [&] { return released; }));
    });
    post(queue, [&] {
        const std::scoped_lock lock(mutex);
        released = true;
        changed.notify_all();
    });
}

TEST_CASE("a wait on a thread that runs no callback lets none start") {
    Flag released;
    CallbackQueue queue;
    post(queue, [&] { released.poll(); });
    post(queue, [&] { CHECK(released.raised); });
    const CallbackQueue::Waiting waiting;
    std::this_thread::sleep_for(a_while);
    released.raise();
}

TEST_CASE("no third callback starts while a woken one or its overtaker runs") {
    Flag overtaken;
    Flag woken;
    std::array<Flag, 2> released;
    size_t first_to_end = 0;
    SUBCASE("the woken one ends first") {}
    SUBCASE("its overtaker ends first") { first_to_end = 1; }
    CallbackQueue queue;
    post(queue, [&] {
        overtaken.wait();
        woken.raise();
        released[0].poll();
    });
    post(queue, [&] {
        overtaken.raise();
        released[1].poll();
    });
    post(queue, [&] { CHECK((released[0].raised && released[1].raised)); });
    woken.poll();
    released[first_to_end].raise();
    std::this_thread::sleep_for(a_while);
    released[1 - first_to_end].raise();
}

TEST_CASE("many callbacks may be blocked at once, and their threads end afterwards") {
    Flag released;
    {
        CallbackQueue queue;
        for (int blocked = 0; blocked < 20; ++blocked) post(queue, [&] { released.wait(); });
        post(queue, [&] { released.raise(); });
        sleep_until([&] { return !queue.busy() && callback_threads() <= 2; });
    }
    sleep_until([] { return callback_threads() == 0; });
}

TEST_CASE("the queue is busy to a callback only for earlier ones") {
    Flag overtaken;
    Flag asked;
    CallbackQueue queue;
    CHECK_FALSE(queue.busy());
    post(queue, [&] {
        overtaken.wait();
        CHECK_FALSE(queue.busy());
    });
    post(queue, [&] {
        CHECK(queue.busy());
        asked.poll();
        overtaken.raise();
        sleep_until([&] { return !queue.busy(); });
    });
    CHECK(queue.busy());
    asked.raise();
    sleep_until([&] { return !queue.busy(); });
}

TEST_CASE("a callback may destroy its queue, and then wait for a later one") {
    Flag posted;
    Flag later;
    Flag finished;
    auto queue = std::make_unique<CallbackQueue>();
    post(*queue, [&] {
        posted.poll();
        queue.reset();
        later.wait();
        finished.raise();
    });
    post(*queue, [&] { later.raise(); });
    posted.raise();
    finished.poll();
    sleep_until([] { return callback_threads() == 0; });
}

TEST_CASE("a callback runs at once if no thread can start, and may then not wait") {
    CallbackQueue queue;
    const NoThreads no_threads;
    bool ran = false;
    post(queue, [&] {
        CHECK_THROWS_WITH(CallbackQueue::check_may_wait(), doctest::Contains("no thread"));
        ran = true;
    });
    CHECK(ran);
    CHECK_NOTHROW(CallbackQueue::check_may_wait());
    CHECK_FALSE(queue.busy());
}

TEST_CASE("a callback that cannot get a thread of its own runs after the blocked one") {
    Flag started;
    Flag released;
    Flag ran;
    {
        CallbackQueue queue;
        post(queue, [&] {
            started.raise();
            released.wait();
        });
        started.poll();
        const NoThreads no_threads;
        post(queue, [&] { ran.raise(); });
        std::this_thread::sleep_for(a_while);
        CHECK_FALSE(ran.raised);
        released.raise();
    }
    CHECK(ran.raised);
}
