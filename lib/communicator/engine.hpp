#pragma once

#include <thread>

#include "lib/call/request.hpp"
#include "lib/collective/collective_queue.hpp"
#include "lib/collective/host_processor.hpp"
#include "lib/communicator/waiting.hpp"
#include "lib/gpu/stream_queue.hpp"
#include "lib/p2p/p2p_engine.hpp"

namespace comm {

// Moves a communicator's calls on. One thread at a time is its driver: a blocked caller, if nothing else is in flight,
// and otherwise a progress thread that starts on first need. Other threads leave their calls in a queue for it.
class Engine {
public:
    Engine(Control& control, FlightRecorder& recorder, const Settings& settings);
    ~Engine();

    // These three while it is idle. The queue must outlive it.
    [[nodiscard]] std::unique_ptr<gpu::StreamQueue> make_stream_queue(const Settings& settings,
                                                                      std::unique_ptr<gpu::Proxy> proxy,
                                                                      gpu::Tiers tiers);
    void plan_for(Gpus gpus) { collectives_.plan_for(gpus); }
    void attach(segment::Ring& ring, std::span<const Place> places);
    [[nodiscard]] Processor& host() { return host_; }
    [[nodiscard]] const CollectiveQueue& collectives() const { return collectives_; }

    // Returns when the call is done, and throws if it failed.
    void run(const Call& call);
    // The tasks belong to an armed request. With `patience`, this thread may drive them before it returns: to their
    // end, or until they have stood still for that long.
    void submit(std::span<Task* const> tasks, std::optional<Duration> patience) noexcept;
    // The same for a caller that has given the tasks to the GPU's launcher, whose lock it holds. With none, it only has
    // the progress thread look at the launcher.
    void submit_launched(std::span<Task* const> tasks) noexcept { enqueue(tasks, std::nullopt, {}); }
    // Waits briefly until the calls of the kernels that have ended are on record, for a query that follows a stream.
    void catch_up() const;
    void set_timeout(Duration timeout) { timeout_ = timeout; }
    void set_wait_hook(WaitHook hook) { caller_limits_.hook = hook; }
    [[nodiscard]] WaitHook wait_hook() const { return caller_limits_.hook; }

    [[nodiscard]] bool idle() const { return state_ == 0; }
    // Cancels the standing receives, and waits until every other call has finished and every callback has run.
    void quiesce();
    // After `quiesce`: waits until the peers have all that this rank sent, and have made the calls that it made.
    // Throws if the communicator breaks while that is in doubt, or if a call has failed and no caller has heard.
    void confirm();
    // Withdraws this rank from the communicator, unless a call is still in flight by then. Says whether it has.
    bool withdraw(Time deadline);

    // What broke the communicator, for a caller's eyes.
    [[nodiscard]] Error failure();
    // The caller breaks the communicator itself, so `confirm` has no news for it.
    void expect_failure() { *failure_reported_ = true; }

private:
    // Bits of `state_`. Work that a driver leaves unfinished is pending too.
    static constexpr unsigned driven = 1;
    static constexpr unsigned pending = 2;

    void enqueue(std::span<Task* const> tasks, std::optional<Duration> patience,
                 std::unique_lock<std::mutex> in_order) noexcept;
    void stop_driving() noexcept;
    void hand_over() noexcept;
    void run_progress_thread();
    template <class Done>
    void drive(Backoff::Limits limits, Done done) noexcept;

    bool post(Task& task);
    void collect();
    void make_room(size_t tasks);
    TaskList take_submitted();
    bool advance();

    // In streams.cpp.
    std::unique_lock<std::mutex> take_place_among_launches(std::span<Task* const> tasks) noexcept;
    bool admit();
    void finish_ended_launches();
    void abandon_launches() noexcept;

    // In metering.cpp.
    static bool is_large(const Call& call) { return (call.input.size() | call.output.size()) >= 256 * kib; }
    [[nodiscard]] const Call* current_call() const;
    void meter_if_large();
    void meter_call(bool held_up);
    void meter_standstill(Duration so_far);
    void meter_move();

    void trace(bool moved);
    std::span<const Blocker> blockers(bool with_listeners = true);
    bool sleep(Time since, Time latest);
    bool advance_and_watch();
    bool watch_open_receives(Time now);
    [[nodiscard]] Time next_look() const;
    [[nodiscard]] std::vector<Stall> stalls(Time now);
    [[nodiscard]] Attention attention_to(const Task& task, Time now) const;
    [[nodiscard]] Standstill standstill(std::span<const Stall> stalls, Time polled);
    void finish(const Error* error);
    void finish(Task& task, const Error* error);
    void fail() noexcept;
    void diagnose_current_failure();
    [[nodiscard]] bool busy() const { return collectives_.busy() || p2p_.busy() || on_streams(); }
    [[nodiscard]] bool waiting() const { return collectives_.busy() || p2p_.waiting() || on_streams(); }
    [[nodiscard]] bool on_streams() const { return stream_queue_ != nullptr && stream_queue_->busy(); }

    Control& control_;
    FlightRecorder& recorder_;
    std::atomic<Duration> timeout_;
    Backoff::Limits caller_limits_;
    Backoff::Limits background_limits_;

    // The driver's.
    HostProcessor host_;
    std::unique_ptr<Timeline> timeline_;  // null without COMM_TRACE
    CollectiveQueue collectives_;
    P2pEngine p2p_;
    gpu::StreamQueue* stream_queue_ = nullptr;  // null without a device
    Sleep sleep_{control_.waker()};
    std::vector<Blocker> blockers_;
    Watchdog watchdog_{control_, timeout_};
    WaitMeter& meter_ = control_.meter();
    bool in_background_ = false;  // the driver is the progress thread
    Motion of_collective_;
    Motion of_any_;
    unsigned moves_ = 0;
    Time next_survey_;                          // of the open receives
    const Request* callers_request_ = nullptr;  // whose tasks the driver waits for
    Attention callers_attention_ = Attention::none;
    // `collected_` and `completed_` have room for all of these and a driver's own, so a failure allocates nothing.
    size_t unfinished_ = 0;  // of the tasks that were collected
    std::vector<Task*> collected_;
    Task* posting_ = nullptr;  // so that a failure ends it too, whether or not a queue has it yet
    std::vector<Task*> completed_;
    bool calls_failed_ = false;

    std::atomic<unsigned> state_{0};
    std::atomic<bool> sleeping_{false};
    std::atomic<bool> quiescing_{false};
    SharedFlag failure_reported_ = std::make_shared<std::atomic<bool>>(false);  // requests may outlive the engine
    std::mutex mutex_;
    std::condition_variable undriven_;
    TaskList submitted_;
    bool stopping_ = false;
    std::thread progress_thread_;
    CallbackQueue callbacks_;
};

}  // namespace comm
