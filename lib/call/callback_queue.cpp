#include "lib/call/callback_queue.hpp"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "lib/base/descriptor.hpp"
#include "lib/base/error.hpp"
#include "lib/base/system.hpp"
#include "lib/call/wait_detector.hpp"

namespace comm {
namespace {

thread_local bool runs_callback_as_driver = false;  // NOLINT(*-non-const-global-variables)

}  // namespace

struct CallbackQueue::Worker {
    // This thread's, while it is outside any guard.
    static inline thread_local Worker* current = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

    [[nodiscard]] bool is_caller() const { return thread.get_id() == std::this_thread::get_id(); }
    [[nodiscard]] bool blocked() { return detector->waiting(); }

    Queue* queue = nullptr;
    std::thread thread;
    std::optional<WaitDetector> detector;
    // Its entry in the queue's `unguarded`, which lies here meanwhile, so that a guard allocates nothing.
    std::list<Worker*> spare{this};
    std::list<Worker*>::iterator entry = spare.begin();
};

struct CallbackQueue::Queue : std::enable_shared_from_this<Queue> {
    static constexpr size_t most_idle = 2;  // one to run callbacks, and one to watch it
    static constexpr std::chrono::milliseconds watch_interval{2};

    ~Queue() {
        if (last_ended.joinable()) last_ended.detach();
    }

    // If a callback has forked, the child has none of the other threads, and the callbacks are still the parent's.
    [[nodiscard]] bool inherited() const { return generation != fork_generation(); }
    void watch(Worker& worker) { unguarded.splice(unguarded.end(), worker.spare); }
    void unwatch(Worker& worker) { worker.spare.splice(worker.spare.end(), unguarded, worker.entry); }

    void add_worker() {
        std::list<Worker> added(1);
        added.front().queue = this;
        added.front().thread =
            start_thread("comm-callbacks", [self = shared_from_this(), worker = added.begin()] { self->run(worker); });
        idle.splice(idle.end(), added);
    }

    // Sees that an idle worker attends to the callbacks that have not started.
    void wake_worker() noexcept {
        if (callbacks.empty()) return;
        try {
            if (idle.empty()) add_worker();
        } catch (const std::exception&) {
            // They wait for a running callback to return, or for the next attempt.
        }
        changed.notify_one();
    }

    void run(std::list<Worker>::iterator worker) {
        Worker::current = &*worker;
        worker->detector.emplace();
        std::unique_lock lock(mutex);
        while (idle.size() <= most_idle && !(closed && callbacks.empty())) {
            if (callbacks.empty()) {
                changed.wait(lock);
            } else if (!std::ranges::all_of(unguarded, &Worker::blocked)) {
                changed.wait_for(lock, watch_interval);
            } else {
                std::function<void()> callback = std::move(callbacks.front());
                callbacks.pop_front();
                running.splice(running.end(), idle, worker);
                watch(*worker);
                wake_worker();
                lock.unlock();
                std::exchange(callback, nullptr)();
                if (inherited()) return;
                lock.lock();
                unwatch(*worker);
                idle.splice(idle.end(), running, worker);
            }
        }
        // Each thread that ends joins the one before it, so only the last is left to join.
        std::thread previous = std::exchange(last_ended, std::move(worker->thread));
        Worker::current = nullptr;
        idle.erase(worker);
        lock.unlock();
        changed.notify_all();
        ended.notify_one();
        if (previous.joinable()) previous.join();
    }

    unsigned generation = fork_generation();
    std::mutex mutex;
    std::condition_variable changed;
    std::condition_variable ended;
    Callbacks callbacks;           // that have not started
    std::list<Worker> running;     // in the order in which their callbacks started
    std::list<Worker*> unguarded;  // those of them that are in no wait of the library
    std::list<Worker> idle;
    std::thread last_ended;
    bool closed = false;
};

CallbackQueue::Waiting::Waiting() noexcept : worker_(std::exchange(Worker::current, nullptr)) {
    if (worker_ == nullptr || worker_->queue->inherited()) return;
    const std::scoped_lock lock(worker_->queue->mutex);
    worker_->queue->unwatch(*worker_);
    worker_->queue->wake_worker();
}

CallbackQueue::Waiting::~Waiting() {
    if (worker_ == nullptr || worker_->queue->inherited()) return;
    const std::scoped_lock lock(worker_->queue->mutex);
    worker_->queue->watch(*worker_);
    Worker::current = worker_;
}

CallbackQueue::CallbackQueue() : queue_(std::make_shared<Queue>()) {}

CallbackQueue::~CallbackQueue() {
    std::unique_lock lock(queue_->mutex);
    queue_->closed = true;
    queue_->changed.notify_all();
    if (std::ranges::any_of(queue_->running, &Worker::is_caller)) return;
    queue_->ended.wait(lock, [this] { return queue_->running.empty() && queue_->idle.empty(); });
    if (queue_->last_ended.joinable()) queue_->last_ended.join();
}

void CallbackQueue::post(Callbacks callbacks) noexcept {
    if (callbacks.empty()) return;
    std::unique_lock lock(queue_->mutex);
    queue_->callbacks.splice(queue_->callbacks.end(), callbacks);
    queue_->wake_worker();
    if (!queue_->running.empty() || !queue_->idle.empty()) return;
    callbacks.swap(queue_->callbacks);
    lock.unlock();
    const bool before = std::exchange(runs_callback_as_driver, true);
    for (const std::function<void()>& callback : callbacks) callback();
    runs_callback_as_driver = before;
}

void CallbackQueue::check_may_wait() {
    if (!runs_callback_as_driver) return;
    throw Shortage(
        "no thread could be started for this callback, so it cannot wait for calls (check ulimit -u and -v)");
}

bool CallbackQueue::busy() const {
    const std::scoped_lock lock(queue_->mutex);
    return queue_->running.empty() ? !queue_->callbacks.empty() : !queue_->running.front().is_caller();
}

}  // namespace comm
