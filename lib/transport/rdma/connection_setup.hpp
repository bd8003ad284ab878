#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <thread>

#include "lib/transport/rdma/flush.hpp"
#include "lib/transport/rdma/worker.hpp"

namespace comm::rdma {

// Makes a job's connections, one for each peer, and stops those that fail. Verbs set-up can block for seconds, so it
// has a thread of its own, which also takes the devices' events (async_events.cpp).
//
// Both ends do the same: each offers its ports and queue pairs, connects, says that it is ready, and probes every rail.
// A message of a later generation replaces the connection, so it does not matter who begins.
class ConnectionSetup {
public:
    explicit ConnectionSetup(const TransportContext& context);
    ~ConnectionSetup();

    [[nodiscard]] Worker& worker() { return worker_; }
    [[nodiscard]] Flusher& flusher() { return flusher_; }

    // With the worker's lock. `want` begins a connection unless there is one that has not failed, and `find` returns
    // the latest that `want` or the peer began.
    void want(int member);
    [[nodiscard]] const std::shared_ptr<Connection>& find(int member) const { return peers_.at(member).connection; }

    // As those of Transport.
    void on_message(int member, Bytes message);
    std::vector<std::pair<int, Message>> take_messages();
    [[nodiscard]] Transport::Events events() const { return {failures_, recoveries_}; }
    [[nodiscard]] Transport::Rails rails_to(int member);

private:
    enum class Stage : uint8_t { offer, ready, failed };

    // A port of this rank, before it has been paired.
    struct Candidate {
        size_t port;
        std::vector<std::unique_ptr<QueuePair>> pairs;  // the first is for messages, if this becomes the first rail
    };
    struct Peer {
        std::shared_ptr<Connection> connection;
        std::optional<std::vector<Candidate>> offered = {};
        std::optional<Message> peer_offer = {};
        bool connected = false;
        std::optional<RailMask> peer_ready = {};
    };

    void begin(int member, uint32_t generation);
    void send(const Connection& connection, Stage stage, const Writer& detail);
    void run();
    void stop_failed();
    void advance(Worker::Lock& lock, int member);
    void offer(Worker::Lock& lock, Peer& peer);
    void connect(Worker::Lock& lock, Peer& peer);
    void probe(Connection& connection, RailMask peer_ready);
    std::vector<Candidate> make_candidates(bool with_spares);
    Candidate make_candidate(size_t port);
    bool take_events(Device& device);
    void on_port_event(const Device& device, const ibv_async_event& event);

    int rank_;
    std::function<void()> wake_control_;
    Doorbell doorbell_;
    Worker worker_;
    Flusher flusher_{worker_};

    // Under the worker's lock.
    std::map<int, Peer> peers_;
    std::deque<int> due_;
    std::deque<std::shared_ptr<Connection>> failed_;
    std::vector<std::pair<int, Message>> outgoing_;
    bool stopping_ = false;

    std::atomic<uint64_t> failures_{0};
    std::atomic<uint64_t> recoveries_{0};
    std::thread thread_;  // from the first connection on
};

}  // namespace comm::rdma
