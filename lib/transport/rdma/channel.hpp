#pragma once

#include "lib/transport/rdma/receiver.hpp"
#include "lib/transport/rdma/sender.hpp"

namespace comm::rdma {

// A link over a connection that it shares with the pair's other links. Its two ends know each other by a key.
class Channel final : ByteStream, ZeroCopy, Resumable, Worker::Client, public Link {
public:
    // With the worker's lock.
    Channel(Worker& worker, RegistrationCache& cache, Flusher& flusher, std::shared_ptr<Connection> connection,
            const Pairing& pairing);
    ~Channel() override;

    void arm(Interest interest, Poller& poller) override;
    void disarm() override;

private:
    size_t send(Bytes head, Bytes body) override { return send_any(head, {body}); }
    bool acknowledged() override;
    Bytes peek(size_t least, size_t wanted) override;
    void consume(size_t bytes) override;
    size_t receive(MutableBytes into) override { return receive_any(into, nullptr); }

    size_t send(Bytes head, Bytes body, Region* region) override;
    Ticket ticket() override { return ticket_; }
    bool completed(Ticket ticket) override { return kept_by_peer() >= ticket; }
    size_t receive(MutableBytes into, Region& region) override;
    void expect(const Expectation& expectation) override;
    uint64_t consumed() override { return receiver_.consumed(); }
    void revoke() noexcept override;
    bool reaches(Region& region) override { return reaching(region) != 0; }
    Ahead look_ahead(Region& region) override;

    uint64_t kept_by_peer() override;
    void check() override;
    uint64_t seal() override;

    void on_message(const Header& header, Bytes payload, Buffer cell) noexcept override;
    bool reply() noexcept override;

    size_t send_any(Bytes head, const Sender::Body& body);
    size_t receive_any(MutableBytes into, Region* region);
    RailMask reaching(Region& region);
    template <class Step>
    bool attempt(Step step);
    void await(Worker::Lock& lock, MutableBytes into, Region* region);
    void grant(Worker::Lock& lock, Receiver::Need need);
    void close() noexcept;
    void throw_if_failed() const;

    Worker& worker_;
    RegistrationCache& cache_;
    std::shared_ptr<Connection> connection_;
    uint64_t key_;
    Outbox outbox_;
    Sender sender_;
    Receiver receiver_;
    Ticket ticket_ = 0;
    bool closed_ = false;
    std::exception_ptr fault_;  // met on whichever thread polled, for this link's user
};

}  // namespace comm::rdma
