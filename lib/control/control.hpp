#pragma once

#include <set>

#include "lib/control/deadlock_detector.hpp"
#include "lib/control/hang_detector.hpp"
#include "lib/control/shrink_agreement.hpp"
#include "lib/control/subset_barrier.hpp"
#include "lib/job/connection_manager.hpp"
#include "lib/trace/wait_meter.hpp"

namespace comm {

// A communicator's control plane: it makes links, detects failures (failure_checks.cpp), explains stalls, and tells its
// peers when it is destroyed. It stays connected to the ranks at distances of ±2^k, so that every death is seen, and a
// failure that each rank forwards to those neighbours reaches all. Any thread may call it.
class Control final : Job::Subscriber {
public:
    Control(CommInfo info, const FlightRecorder& recorder);
    ~Control();

    [[nodiscard]] const CommInfo& info() const { return info_; }
    // Wakes the driver when a link is ready or the communicator breaks.
    [[nodiscard]] Waker& waker() { return waker_; }

    // Null while it is being made. For the thread that runs calls.
    Link* link(Lane lane, int peer) {
        Link* const made = existing_link(lane, peer);
        if (made == nullptr) want_link(lane, peer);
        return made;
    }
    Link* existing_link(Lane lane, int peer) {
        return connections_.find(lane, peer).link.load(std::memory_order_acquire);
    }
    [[nodiscard]] const char* transport_to(int peer);
    void halt_links();

    [[nodiscard]] bool broken() const { return broken_.load(std::memory_order_acquire); }
    [[nodiscard]] Error cause() const { return *error_; }  // once broken
    // Whether it is broken by a cause that another rank has reported.
    [[nodiscard]] bool broken_by_peer() const { return broken() && cause_from_peer_; }
    // Breaks the communicator on every rank, unless it is broken already.
    void fail(const Error& error);
    // The same for an error that may only follow from a failure at `peer`, which is first asked for its own cause.
    void fail_unless_explained(int peer, const Error& error);
    // Fails the communicator, and ends a shrink of it that has reached `agree_on_survivors` or `meet_survivors`.
    void abort();
    // The same on this rank alone. The others learn only which call was its last, as if it had left. For the driver,
    // while no call runs.
    void withdraw();
    [[nodiscard]] bool withdrawn() const { return broken() && withdrawn_; }
    // Gives a failure that may be on its way the time to arrive.
    void await_failure(Duration wait);
    // Fails if a rank has left before making call `number`.
    void check_departures(uint64_t number) {
        if (number > last_common_call_.load()) fail_if_peer_left_early();
    }

    // Whether the peer is known to have destroyed the communicator.
    [[nodiscard]] bool has_left(int peer) const {
        const Job::Lock lock = info_.job->lock();
        return departed_.contains(peer);
    }

    // Asks the peers of a wait which call they are in, and fails the communicator if one left over `grace` ago.
    void query_peers(std::span<const int> peers, const std::string& activity, Time polled, Duration grace);
    // Calls a method of the hang detector under the job's lock.
    template <class Method, class... Args>
    auto hang_detector(Method method, Args&&... args) {
        const Job::Lock lock = info_.job->lock();
        return (hang_detector_.*method)(std::forward<Args>(args)...);
    }

    [[nodiscard]] DeadlockDetector& deadlock_detector() { return deadlock_detector_; }
    void watch_engine(const std::atomic<unsigned>* state);

    [[nodiscard]] WaitMeter& meter() { return meter_; }
    // For traffic that takes no link. What `read` uses must outlive this, and any thread may call it.
    void count_traffic(const char* transport, std::function<ByteCounts()> read);

    // Waits briefly to hear that all ranks made this rank's calls too, and returns the neighbours that it still awaits.
    std::vector<int> unconfirmed(Duration wait);
    // The peers that are still there and may lack some of what this rank sent. Only while no call runs.
    std::vector<int> undelivered();
    // Tells the other ranks that this one is gone for good, in which it waits for at most `timeout`.
    void leave(Duration timeout);

    // On a broken communicator whose calls have ended.
    Survivors agree_on_survivors(Duration timeout);
    // Waits for these ranks alone, broken or not, and returns the id of their communicator. `end_shrink` must follow.
    uint64_t meet_survivors(std::vector<int> ranks, Duration timeout);
    void end_shrink();
    // While a new communicator is being set up, an abort of the old one is meant for it too.
    void forward_aborts_to(Control* child);

private:
    // How far a link and the control connection may lag behind each other: a peer's failure can show on the link before
    // its cause arrives, and its last data can arrive after the notice that it has left.
    static constexpr Duration longest_delay = std::chrono::milliseconds(500);
    // How long a rank that withdraws waits for its last data to be acknowledged.
    static constexpr Duration longest_delivery = std::chrono::seconds(1);

    struct Departure {
        std::optional<Record> last;  // unless it has forgotten
        Time since;
        bool certain = true;  // that it ever had the communicator
    };

    struct TrafficSource {
        const char* transport;
        std::function<ByteCounts()> read;
        ByteCounts drawn = {};
    };

    void on_message(int member, const ControlMessage& message) override;
    void on_loss(int member, const Loss& loss) override;
    void on_local_error(const Error& error) override;
    Time tick(Poller& poller) override;
    void add_to(RankStatus& status) override;

    void handle(int peer, const Failure& failure);
    void handle(int peer, const LinkSetup& setup);
    void handle(int peer, const StatusQuery& query);
    void handle(int peer, const StatusReport& report);
    void handle(int peer, const Vote& vote);
    void handle(int peer, const Forgotten& forgotten);
    void handle(int peer, const Probe& probe);
    void handle(int peer, const SubsetSignal& signal);
    void handle(int /*peer*/, const JobMessage auto& /*the job takes these*/) {}

    [[nodiscard]] bool is_neighbour(int peer) const;
    void want_link(Lane lane, int peer);
    void break_with(const Error& symptom);
    void log_failure() const;
    [[nodiscard]] StatusReport last_report() const;
    [[nodiscard]] Content answer_when_broken() const;
    [[nodiscard]] bool is_present(int peer) const { return !departed_.contains(peer) && !unreachable_.contains(peer); }
    [[nodiscard]] std::vector<int> present_and_undelivered() const;
    void abort_with_children(bool ends_shrink);
    void break_for_departure(int peer, std::string_view call);
    void fail_if_peer_left_early();
    void break_if_peer_left_early();
    Time break_if_deadlocked();
    void draw_traffic() noexcept;

    CommInfo info_;
    const FlightRecorder& recorder_;
    Waker waker_;
    ConnectionManager connections_;
    HangDetector hang_detector_;
    DeadlockDetector deadlock_detector_;
    ShrinkAgreement agreement_;
    SubsetBarrier subset_barrier_{info_};
    WaitMeter meter_{info_.job->ledger(), info_.members};
    std::vector<TrafficSource> traffic_sources_;

    std::atomic<bool> broken_{false};
    std::optional<Error> error_;
    Failure cause_{COMM_OK, {}};  // the same, for peers
    std::set<int> watched_;  // neighbours and linked peers, which watch this rank too and will tell it when they leave
    std::map<int, Departure> departed_;
    std::set<int> unreachable_;                           // of the watched, until they are heard from again
    std::atomic<uint64_t> last_common_call_{UINT64_MAX};  // the last call that every departed rank made
    bool cause_from_peer_ = false;
    bool withdrawn_ = false;
    bool left_ = false;
    bool shrinking_ = false;
    bool shrink_aborted_ = false;
    Control* child_ = nullptr;  // of the same job, and so under the same lock
};

}  // namespace comm
