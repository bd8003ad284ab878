#pragma once

#include <mutex>
#include <set>
#include <unordered_map>

#include "lib/transport/rdma/connection.hpp"
#include "lib/transport/rdma/pools.hpp"
#include "lib/transport/transport.hpp"

namespace comm::rdma {

// A job's shared queues and pools, and the progress on them. Whichever thread polls hands each message to its channel,
// and wakes that channel's user, so one communicator's unread data holds up no other.
// One mutex guards all of it, with the connections and the channels.
class Worker {
public:
    using Lock = std::unique_lock<std::mutex>;

    // A channel, as the worker sees it.
    class Client {
    public:
        // `cell` holds the payload. Without it, the payload is valid only during the call.
        virtual void on_message(const Header& header, Bytes payload, Buffer cell) noexcept = 0;
        // Returns false if it must be called again.
        virtual bool reply() noexcept = 0;

    protected:
        explicit Client(Waker* waker) : waker_(waker) {}
        ~Client() = default;

    private:
        friend Worker;
        Waker* waker_;
        bool due_ = false;
        bool asleep_ = false;
    };

    // `on_failure` is called, with the lock, when a connection has failed and must be stopped.
    Worker(const TransportContext& context, std::function<void(Connection&)> on_failure);

    // These need no lock.
    [[nodiscard]] Lock lock() { return Lock(mutex_); }
    [[nodiscard]] std::span<const Port> ports() const { return ports_; }
    [[nodiscard]] const Settings& settings() const { return settings_; }
    [[nodiscard]] const Log& log() const { return log_; }
    // Makes a queue pair, and first what it shares with the others of its device. Call it without the lock.
    std::unique_ptr<QueuePair> make_pair(const Port& port, QueuePair::Role role);

    // Once there is a queue pair.
    [[nodiscard]] Pools& pools() const { return *pools_; }

    // Connections

    // Takes charge of a queue pair's completions. `pair` is null for one that belongs to no connection.
    void adopt(QueuePair& queue, size_t port, Connection::Pair* pair);
    void disown(const QueuePair& queue) noexcept;
    // Writes on every idle queue pair, which proves it or shows that it has failed.
    void probe(Connection& connection);
    void fail(Connection& connection, const Error& error);
    void fail_pair(uint64_t serial, const Error& error);
    void fail_port(size_t port, const Error& error);
    void fail_device(const Device& device, const Error& error);
    // Of one that has failed.
    void stop(Connection& connection) noexcept;

    struct PortState {
        size_t bytes_in_flight = 0;
        size_t live_pairs = 0;
        bool unanswered = false;  // a probe or a search for a route has been, and no probe has been answered since
        std::optional<Error> fatal;

        [[nodiscard]] bool seems_dead() const { return unanswered && live_pairs == 0; }
    };
    [[nodiscard]] PortState& state_of(size_t port) { return port_states_[port]; }

    // Sending

    enum class Traffic : uint8_t { reply, message, bulk };
    // The queue pair for the next chain on one of `rails`, or null if none has room now.
    [[nodiscard]] Connection::Pair* choose(Connection& connection, Traffic traffic, RailMask rails);
    Ticket post(Connection::Pair& pair, Chain& chain);

    // Channels

    void attach(uint64_t key, Client& client) { clients_[key] = &client; }
    void detach(uint64_t key, Client& client) noexcept;
    // Has `reply` called at the end of each poll, until it succeeds.
    void defer_reply(Client& client);
    void poll();
    void arm(Client& client, Interest interest, Poller& poller);
    void disarm(Client& client);

    // The channels that hold frames or wait for them.
    size_t frame_users = 0;

private:
    struct Adopted {
        QueuePair* queue;
        size_t port;
        Connection::Pair* pair;
    };

    // A thread, which may wait on a channel to each of thousands of peers.
    struct Sleeper {
        size_t clients = 0;
        bool waits_for_room = false;
    };

    DeviceQueues& queues_for(const Port& port);
    template <class Action>
    void for_each_device(Action action);
    void on_receive(DeviceQueues& queues, const ibv_wc& completion);
    void on_completion(const ibv_wc& completion);
    bool probe(Connection::Pair& pair);
    void probe_unprobed();
    void note_failure(Connection::Pair& pair);
    void end_sleep(Client& client) noexcept;
    static void wake(Waker* waker);

    const Settings& settings_;
    const Log& log_;
    int rank_;
    std::vector<Port> ports_;
    std::function<void(Connection&)> on_failure_;

    std::mutex setup_mutex_;  // taken before the other, by those who make queues
    uint64_t serials_ = 0;
    std::unique_ptr<Pools> pools_;
    std::vector<std::unique_ptr<DeviceQueues>> all_queues_;

    std::mutex mutex_;
    std::vector<DeviceQueues*> working_;
    std::vector<PortState> port_states_;
    std::unordered_map<uint64_t, Adopted> pairs_;
    std::set<std::pair<size_t, uint64_t>> unprobed_;  // ports and serials, whose first probes wait for room
    std::unordered_map<uint64_t, Client*> clients_;
    std::vector<Client*> due_;
    std::unordered_map<Waker*, Sleeper> sleepers_;
    bool events_possible_ = false;
};

}  // namespace comm::rdma
