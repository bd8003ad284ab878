#include "lib/communicator/engine.hpp"

#include <sys/prctl.h>

#include "lib/base/system.hpp"

namespace comm {
namespace {

// A caller has nothing better to do, while the progress thread takes its core from the computation.
Backoff::Limits limits_for(const Control& control, Duration yield) {
    return {control.info().job->peer_table().crowded_here ? Duration::zero() : Duration(10us), yield};
}

std::unique_ptr<Timeline> timeline_for(const CommInfo& info, const Settings& settings) {
    if (settings.trace.empty()) return nullptr;
    const ProcessInfo& process = info.process_of(info.rank);
    const Timeline::Subject subject{
        .job = info.job->peer_table().token,
        .communicator = info.id,
        .communicator_name = info.name,
        .rank = info.rank,
        .members = info.members,
        .host = process.host,
        .host_name = process.host_name.data(),
        .description = info.describe(info.rank) + (info.name.empty() ? "" : " of " + info.name)};
    return std::make_unique<Timeline>(settings.trace, info.log, subject);
}

// How often a driver that never gets to sleep looks for a wait that stands still.
constexpr unsigned moves_per_look = 64;

std::vector<int> peers_of(std::span<const Blocker> blockers) {
    std::vector<int> peers;
    for (const Blocker& blocker : blockers) peers.push_back(blocker.peer);
    return peers;
}

}  // namespace

Engine::Engine(Control& control, FlightRecorder& recorder, const Settings& settings)
    : control_(control),
      recorder_(recorder),
      timeout_(settings.timeout),
      caller_limits_(limits_for(control, 2ms)),
      background_limits_(limits_for(control, 50us)),
      timeline_(timeline_for(control.info(), settings)),
      collectives_(control, recorder, settings, host_, timeline_.get()),
      p2p_(control) {
    blockers_.reserve(Sleep::usual_blockers);
    completed_.reserve(1);
    control_.watch_engine(&state_);
}

Engine::~Engine() {
    {
        const std::scoped_lock lock(mutex_);
        stopping_ = true;
    }
    undriven_.notify_one();
    if (progress_thread_.joinable()) progress_thread_.join();
    control_.watch_engine(nullptr);
}

Error Engine::failure() {
    *failure_reported_ = true;
    return control_.cause();
}

void Engine::run(const Call& call) {
    if (unsigned idle = 0;
        stream_queue_ != nullptr || !state_.compare_exchange_strong(idle, driven, std::memory_order_acquire)) {
        CallbackQueue::check_may_wait();
        const auto request = std::make_shared<Request>();
        const std::shared_ptr<const Call> borrowed(std::shared_ptr<void>(), &call);
        const WaitHook hook = wait_hook();
        submit(request->arm({&borrowed, 1}), forever);
        return hook.wait(*request);
    }
    Task task(call);
    try {
        task.done = post(task);
    } catch (...) {
        fail();
    }
    if (!task.done) {
        const CallbackQueue::Waiting waiting;
        if (is_large(call)) meter_if_large();
        drive(caller_limits_, [&] { return task.done; });
    }
    if (!task.failed) [[likely]]
        return stop_driving();
    // Another thread may destroy the communicator as soon as this one stops driving.
    const Error error = failure();
    stop_driving();
    throw Error(error);
}

void Engine::submit(std::span<Task* const> tasks, std::optional<Duration> patience) noexcept {
    enqueue(tasks, patience,
            stream_queue_ != nullptr ? take_place_among_launches(tasks) : std::unique_lock<std::mutex>());
}

void Engine::enqueue(std::span<Task* const> tasks, std::optional<Duration> patience,
                     std::unique_lock<std::mutex> in_order) noexcept {
    std::unique_lock lock(mutex_);
    for (Task* const task : tasks) submitted_.push_back(*task);
    if (in_order) in_order.unlock();
    const unsigned before = state_.fetch_or(pending);
    if ((before & driven) != 0) {
        if (sleeping_) control_.waker().wake();
        return;
    }
    // With tasks pending, only a holder of the mutex can become the driver.
    state_ |= driven;
    lock.unlock();
    if (patience) {
        std::optional<CallbackQueue::Waiting> waiting;
        if (*patience > Duration::zero()) waiting.emplace();
        callers_request_ = tasks.front()->request.get();
        callers_attention_ = *patience == forever ? Attention::blocked : Attention::limited;
        const OnExit returned([this] { callers_request_ = nullptr; });
        drive({std::min(caller_limits_.spin, *patience), std::min(caller_limits_.yield, *patience), *patience,
               wait_hook()},
              [&] {
                  while (!tasks.empty() && tasks.front()->done) tasks = tasks.subspan(1);
                  return tasks.empty();
              });
    }
    stop_driving();
}

void Engine::stop_driving() noexcept {
    unsigned alone = driven;
    if (!busy() && state_.compare_exchange_strong(alone, 0, std::memory_order_release)) return;
    hand_over();
}

// Leaves what is unfinished to the progress thread.
void Engine::hand_over() noexcept {
    try {
        const std::scoped_lock lock(mutex_);
        if (!progress_thread_.joinable())
            progress_thread_ = start_thread("comm-progress", [this] { run_progress_thread(); });
        state_ = pending;
        undriven_.notify_one();
    } catch (...) {
        fail();
        stop_driving();
    }
}

void Engine::run_progress_thread() {
    if (stream_queue_ != nullptr)
        prctl(PR_SET_TIMERSLACK, 1000);  // in ns. By default its short sleeps would last 50 us more.
    std::unique_lock lock(mutex_);
    while (true) {
        undriven_.wait(lock, [this] { return stopping_ || state_ == pending; });
        if (stopping_) return;
        state_ |= driven;
        lock.unlock();
        in_background_ = true;
        meter_if_large();
        drive(background_limits_, [this] { return !busy() && (state_ & pending) == 0; });
        in_background_ = false;
        stop_driving();
        lock.lock();
    }
}

template <class Done>
void Engine::drive(Backoff::Limits limits, Done done) noexcept {
    Backoff backoff(limits);
    const OnExit leave_call([this] {
        if (meter_.in_call()) meter_.leave();
    });
    try {
        while (!done()) {
            if (control_.broken()) {
                if (stream_queue_ != nullptr) finish_ended_launches();
                throw control_.cause();
            }
            if (!advance()) {
                if (backoff.waited() >= meter_.due()) meter_standstill(backoff.waited());
                if (backoff.pause()) continue;
                const Time latest = backoff.since() + limits.patience;
                const Time now = Clock::now();
                if (now >= latest) return;
                meter_standstill(forever);
                if (!sleep(backoff.since(), now + limits.hook.limit(latest - now))) continue;
            } else if (watchdog_.querying() || ++moves_ % moves_per_look == 0) {
                advance_and_watch();
            }
            backoff.reset();
        }
    } catch (...) {
        fail();
    }
}

// Says whether the task is complete already.
bool Engine::post(Task& task) {
    const bool message = is_message(task.call.signature.kind);
    posting_ = &task;
    if (message && timeline_) timeline_->begin_message(task);
    if (message) stream_queue_ != nullptr ? stream_queue_->post_message(task) : p2p_.post(task);
    const bool complete = !message && collectives_.post(task);
    posting_ = nullptr;
    return complete;
}

void Engine::collect() {
    const std::scoped_lock lock(mutex_);
    make_room(submitted_.size());
    for (Task* task = take_submitted().newest(); task != nullptr; task = task->older) collected_.push_back(task);
}

void Engine::make_room(size_t tasks) {
    const size_t room = std::bit_ceil(unfinished_ + tasks + 1);
    collected_.reserve(room);
    completed_.reserve(room);
    unfinished_ += tasks;
}

// Needs the mutex.
TaskList Engine::take_submitted() {
    state_ &= ~pending;
    return std::exchange(submitted_, {});
}

bool Engine::advance() {
    bool moved = (state_.load() & pending) != 0;
    if (moved) collect();
    if (stream_queue_ != nullptr) moved |= admit();
    while (!collected_.empty()) {
        Task& task = *collected_.back();
        collected_.pop_back();
        if (post(task)) completed_.push_back(&task);
        if (is_large(task.call)) meter_if_large();
    }
    if (collectives_.busy() && collectives_.advance(completed_)) {
        of_collective_.note();
        moved = true;
    }
    if (p2p_.busy()) moved |= p2p_.advance(completed_);
    if (stream_queue_ != nullptr) moved |= stream_queue_->advance(completed_);
    if (timeline_) trace(moved);
    if (moved && meter_.in_call()) meter_move();
    if (!completed_.empty()) finish(nullptr);
    if (moved) of_any_.note();
    return moved;
}

// A wait is drawn inside the running collective, so it names only those who hold that up.
void Engine::trace(bool moved) {
    if (moved) return timeline_->moved(completed_);
    blockers_.clear();
    collectives_.busy() ? collectives_.blockers(blockers_) : p2p_.blockers(blockers_);
    timeline_->stood_still(blockers_);
}

std::span<const Blocker> Engine::blockers(bool with_listeners) {
    blockers_.clear();
    if (collectives_.busy()) collectives_.blockers(blockers_);
    p2p_.blockers(blockers_);
    if (with_listeners) p2p_.listeners(blockers_);
    if (on_streams()) stream_queue_->blockers(blockers_);
    return blockers_;
}

// Says whether anything moved.
bool Engine::sleep(Time since, Time latest) {
    sleep_.begin(blockers());
    sleeping_ = true;
    const bool late = Clock::now() - since >= timeout_.load();
    const bool moved = advance_and_watch();
    if (!moved && late && on_streams()) stream_queue_->check_late(timeout_, !blockers(false).empty());
    // Another thread may stop the following of graphs at any time, and so leave nothing to wait for.
    const bool watches_gpu = on_streams();
    // Even a poll that moves nothing can change whom a step waits for.
    if (!moved && busy() && !control_.broken() && sleep_.covers(blockers())) {
        const Time now = Clock::now();
        sleep_.until(std::min(watches_gpu ? now + stream_queue_->longest_sleep(now - since) : next_look(), latest));
    }
    sleeping_ = false;
    sleep_.end();
    return moved;
}

bool Engine::advance_and_watch() {
    const Time now = Clock::now();
    bool moved = advance();
    if (p2p_.listening()) moved |= watch_open_receives(now);
    if (!waiting()) {
        watchdog_.rest();
        return moved;
    }
    Time oldest = std::min(of_any_.last(now), p2p_.last_move(now));
    if (collectives_.busy()) oldest = std::min(oldest, of_collective_.last(now));
    if (!watchdog_.follow(oldest, now)) return moved;
    if (const std::vector<Stall> all = stalls(now); !all.empty()) {
        watchdog_.check(all);
        control_.deadlock_detector().publish(standstill(all, now));
    }
    return moved;
}

// A wait for the GPU alone is for StreamQueue to judge.
std::vector<Stall> Engine::stalls(Time now) {
    std::vector<Stall> stalls;
    std::vector<Blocker> blockers;
    if (collectives_.busy()) {
        collectives_.blockers(blockers);
        if (!on_streams() || !blockers.empty())
            stalls.push_back({of_collective_.last(now), peers_of(blockers), describe(recorder_.latest()), true});
    }
    p2p_.stalls(now, stalls);
    if (on_streams()) stream_queue_->stalls(of_any_.last(now), stalls);
    if (stalls.empty() && on_streams()) {
        stream_queue_->blockers(blockers);
        if (!blockers.empty()) stalls.push_back({of_any_.last(now), peers_of(blockers), "a call on the GPU", false});
    }
    return stalls;
}

void Engine::finish(const Error* error) {
    for (Task* const task : completed_) {
        if (task->request) --unfinished_;
        finish(*task, error);
    }
    completed_.clear();
}

void Engine::finish(Task& task, const Error* error) {
    if (error != nullptr) calls_failed_ = true;
    task.owned.reset();  // and with it the holds on its buffers
    task.failed = error != nullptr;
    task.done = true;
    if (const std::shared_ptr<Request> request = std::move(task.request))
        request->finish_one(error, failure_reported_, callbacks_);
}

// Breaks the communicator for the exception being handled, and ends every call once no link can touch its buffers.
void Engine::fail() noexcept {
    if (!if_memory_allows([this] { diagnose_current_failure(); })) control_.fail(Error::out_of_memory());
    control_.halt_links();
    if_memory_allows([this] { watchdog_.rest(); });
    sleeping_ = false;
    control_.waker().end_sleep();
    if (stream_queue_ != nullptr) stream_queue_->keep(completed_);
    if (timeline_) timeline_->moved(completed_);
    finish(nullptr);

    collectives_.abandon(completed_);
    p2p_.abandon(completed_);
    if (stream_queue_ != nullptr) abandon_launches();
    if (timeline_) timeline_->failed(control_.cause(), completed_);
    if (Task* const task = std::exchange(posting_, nullptr);
        task != nullptr && std::ranges::count(completed_, task) == 0)
        completed_.push_back(task);
    completed_.insert(completed_.end(), collected_.rbegin(), collected_.rend());
    collected_.clear();
    const Error error = control_.cause();
    finish(&error);

    std::unique_lock lock(mutex_);
    Task* uncollected = take_submitted().oldest();
    lock.unlock();
    while (uncollected != nullptr) finish(*std::exchange(uncollected, uncollected->newer), &error);
}

void Engine::quiesce() {
    quiescing_ = true;
    const OnExit quiet([this] { quiescing_ = false; });
    if (sleeping_) control_.waker().wake();
    for (Duration pause = 20us;; pause = std::min<Duration>(2 * pause, 5ms)) {
        // Only a driver posts callbacks, and a callback that submits calls is running when it does.
        if (idle() && !callbacks_.busy() && idle()) return;
        wait_hook().run();
        std::this_thread::sleep_for(wait_hook().limit(pause));
    }
}

bool Engine::withdraw(Time deadline) {
    expect_failure();
    for (unsigned idle = 0; !state_.compare_exchange_strong(idle, driven, std::memory_order_acquire); idle = 0) {
        if (control_.broken() || Clock::now() >= deadline) return false;
        std::this_thread::sleep_for(1ms);
    }
    const OnExit stop([this] { stop_driving(); });
    control_.withdraw();
    return true;
}

void Engine::confirm() {
    const Time since = Clock::now();
    Watchdog watchdog(control_, timeout_);
    const bool asks = collectives_.unconfirmed() && control_.info().size() > 1;
    bool in_doubt = asks;
    for (Duration pause = 1ms; !control_.broken(); pause = std::min(2 * pause, wait_hook().limit(50ms))) {
        const Time polled = Clock::now();
        const std::vector<int> unconfirmed = asks ? control_.unconfirmed(pause) : std::vector<int>();
        std::vector<int> awaited = unconfirmed.empty() ? control_.undelivered() : unconfirmed;
        if (awaited.empty()) break;
        wait_hook().run();
        if (unconfirmed.empty()) control_.await_failure(pause);
        if (!watchdog.follow(since, polled)) continue;
        in_doubt = true;  // an acknowledgement that takes this long is more than delayed
        watchdog.check(
            std::array{Stall{since, std::move(awaited), "destroy, after " + describe(recorder_.latest()) + ",", true}});
        Standstill standstill{{}, polled, since};
        if (!unconfirmed.empty()) {
            standstill.waits.push_back({{.number = recorder_.entered(), .needs_all = true},
                                        since,
                                        unconfirmed,
                                        "destroy",
                                        Attention::blocked});
        }
        control_.deadlock_detector().publish(std::move(standstill));
    }
    watchdog.rest();
    if (!control_.broken() || *failure_reported_) return;
    if (in_doubt || calls_failed_ || (stream_queue_ != nullptr && stream_queue_->fails_kernels())) throw failure();
}

}  // namespace comm
