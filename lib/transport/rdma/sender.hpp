#pragma once

#include <deque>

#include "lib/transport/rdma/outbox.hpp"
#include "lib/transport/rdma/registration_cache.hpp"

namespace comm::rdma {

// The outgoing half of a channel's stream. Short bodies go in eager messages. A long one is written where the receiver
// has granted it, from its own memory if that is registered and else from frames. Bytes are accepted only as they are
// posted, so nothing is left to do afterwards. It never polls.
class Sender {
public:
    struct Body {
        Bytes bytes;
        bool in_place = false;  // the peer is to say when it has all of it
        Keys keys = {};

        [[nodiscard]] bool registered() const { return keys.rails != 0; }
        // As far as one call can send it: a registration may end before it does.
        [[nodiscard]] Bytes sendable() const { return registered() ? bytes.first(keys.bytes) : bytes; }
    };

    Sender(Worker& worker, Connection& connection, Outbox& outbox, Link& link)
        : worker_(worker), connection_(connection), outbox_(outbox), link_(link) {}

    // As ByteStream::send.
    size_t send(Bytes head, const Body& body);
    [[nodiscard]] uint64_t sent() const { return offset_; }
    // As that of Resumable.
    uint64_t kept_by_peer();
    // Whether the card may still read the caller's memory.
    bool reads_in_place();

    void on_receipt(uint64_t received, uint32_t credit);
    void on_grants(Bytes payload);

private:
    struct Read {
        uint64_t offset;
        Outbox::Posted chain;
    };

    size_t send_eager(Bytes head, Bytes body);
    bool request(Bytes head, const Body& body);
    const Grant* next_grant();
    size_t send_granted_eagerly(const Body& body, size_t done);
    size_t write_stripe(const Body& body, size_t done);
    [[nodiscard]] size_t stripe_for(const QueuePair& queue, size_t rest) const;
    [[nodiscard]] Header header(Kind kind, size_t length = 0, bool wants_ack = false) const;
    [[nodiscard]] bool has_credit() const { return credit_spent_ - credit_ < eager_window; }

    Worker& worker_;
    Connection& connection_;
    Outbox& outbox_;
    Link& link_;
    uint64_t offset_ = 0;
    uint64_t requested_until_ = 0;
    uint64_t received_ = 0;      // by the peer
    uint32_t credit_spent_ = 0;  // these two wrap, and only their difference counts
    uint32_t credit_ = 0;
    std::deque<Grant> grants_;  // by offset
    std::deque<Read> reads_;    // of the caller's memory
};

}  // namespace comm::rdma
