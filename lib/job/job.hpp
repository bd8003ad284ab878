#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "lib/base/waker.hpp"
#include "lib/job/agenda.hpp"
#include "lib/job/control_mesh.hpp"
#include "lib/job/peer_table.hpp"
#include "lib/job/straggler_check.hpp"
#include "lib/job/surveyor.hpp"
#include "lib/job/tombstones.hpp"
#include "lib/transport/transport.hpp"

namespace comm {

// What a communicator made by init shares with all that are split or shrunk from it: the peer table, the
// transports, the control connections, and the one thread that serves them and otherwise sleeps.
// One mutex guards all of it, and the state of every subscriber.
class Job {
public:
    using Lock = std::unique_lock<std::mutex>;

    // The id of the communicator that init makes, which is expected from the start.
    static constexpr uint64_t first_communicator = 0;

    // A communicator's end of the control connections. Called on the control thread, with the lock.
    class Subscriber {
    public:
        virtual void on_message(int member, const ControlMessage& message) = 0;
        virtual void on_loss(int member, const Loss& loss) = 0;
        // This process itself can no longer serve its peers.
        virtual void on_local_error(const Error& error) = 0;
        // Called after each of those, a `wake` or a transport's event, and again from the time that it returns.
        virtual Time tick(Poller& poller) = 0;
        // For a survey.
        virtual void add_to(RankStatus& /*status*/) {}

    protected:
        ~Subscriber() = default;
    };

    // Opens the transports and exchanges PeerInfo with the other members.
    Job(int rank, int size, const Allgather& allgather, Settings settings, std::optional<PciAddress> gpu = {},
        uint16_t join_port = 0);
    ~Job();

    // These never change, and need no lock.
    [[nodiscard]] const PeerTable& peer_table() const { return peer_table_; }
    [[nodiscard]] const Settings& settings() const { return settings_; }
    [[nodiscard]] std::span<const std::unique_ptr<Transport>> transports() const { return transports_; }

    [[nodiscard]] DoorbellPool& doorbells() { return *doorbells_; }
    [[nodiscard]] WaitLedger& ledger() { return straggler_check_->ledger(); }

    // On this member or another, which says so in its control messages. These need no lock either.
    [[nodiscard]] bool init_has_returned() const { return init_has_returned_; }
    void note_return_of_init() { init_has_returned_ = true; }

    [[nodiscard]] Lock lock() { return Lock(mutex_); }
    // Sleeps until `done`, which is tried after each round of the control thread, and returns false at the deadline.
    template <class Done>
    bool wait(Lock& lock, Time deadline, Done done) {
        return wait_until(round_ended_, lock, deadline, done);
    }

    // A communicator is expected from before any peer can know of it, and its messages are kept until it subscribes.
    // So one that is neither expected nor subscribed will never be, and a question about it is answered at once.
    void expect(uint64_t communicator) { early_.try_emplace(communicator); }
    void subscribe(uint64_t communicator, Subscriber& subscriber);
    // Tells the members that have made it, or will, why this one has not.
    void never_made(uint64_t communicator, const Failure& failure);
    void unsubscribe(uint64_t communicator) noexcept;
    // The tombstone is sent to any member that still asks about the communicator.
    [[nodiscard]] Tombstones& tombstones() { return tombstones_; }
    [[nodiscard]] TrafficTotals& traffic() { return traffic_; }
    // Acts on a JobMessage, and says whether the content is one.
    bool take(int member, const Content& content);
    // Of all transports, as of this round.
    [[nodiscard]] Transport::Events transport_events() const { return transport_events_; }
    void connect(int member) { mesh_->connect(member); }  // in the round that `subscribe` or `wake` starts
    void send(int member, const ControlMessage& message);
    [[nodiscard]] bool flushed(int member) const { return mesh_->flushed(member); }
    // For a process without the memory to send or take a control message: its peers take it for lost, and its
    // subscribers break. That allocates nothing, and is final.
    void disconnect() noexcept;
    [[nodiscard]] bool disconnected() const { return mesh_->disconnected(); }
    template <class Action>
    void or_disconnect(Action action) {
        if (!if_memory_allows(action)) disconnect();
    }
    // A fault breaks all the links to a member at once, and only the first of them is to warn of it.
    bool is_first_warning(int member);
    // These two need no lock. They have the control thread make a round soon, the second with a tick of its own.
    void wake() const { doorbell_->ring(); }
    void wake(uint64_t communicator) {
        agenda_.request(communicator);
        wake();
    }

private:
    PeerInfo open(int rank, int size, std::optional<PciAddress> gpu);
    void run();
    RankStatus status();
    void send_for_transports();
    void tick_subscribers(Poller& poller);
    void redeliver(uint64_t communicator);
    void on_message(int member, ControlMessage message);
    void on_loss(int member, const Loss& loss);

    Settings settings_;
    Log log_;
    PeerTable peer_table_;
    std::unique_ptr<Doorbell> doorbell_;
    std::unique_ptr<DoorbellPool> doorbells_;
    std::unique_ptr<Connector> connector_;
    std::unique_ptr<ControlMesh> mesh_;
    std::vector<std::unique_ptr<Transport>> transports_;
    std::unique_ptr<StragglerCheck> straggler_check_;
    std::unique_ptr<Surveyor> surveyor_;

    std::mutex mutex_;
    std::condition_variable round_ended_;
    std::map<uint64_t, Subscriber*> subscribers_;
    Agenda agenda_;
    Transport::Events transport_events_;
    std::map<uint64_t, std::vector<std::pair<int, ControlMessage>>> early_;  // for the expected communicators
    Tombstones tombstones_;
    TrafficTotals traffic_;
    std::map<int, Stopwatch::time_point> warned_;
    std::atomic<bool> init_has_returned_{false};
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace comm
