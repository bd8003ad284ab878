#pragma once

#include "lib/transport/rdma/worker.hpp"

namespace comm::rdma {

// Posts a channel's messages. Each carries what the receiving half has to tell the peer.
class Outbox {
public:
    // What the peer is told of the stream that it sends.
    struct Receipt {
        uint64_t received = 0;
        uint32_t credit = 0;
    };
    // A chain that has been posted.
    struct Posted {
        const QueuePair* queue = nullptr;
        Ticket ticket = 0;

        [[nodiscard]] bool completed() const { return queue == nullptr || queue->completed(ticket); }
    };

    Outbox(Worker& worker, Connection& connection, uint64_t key, Link& link)
        : worker_(worker), connection_(connection), key_(key), link_(link), last_(connection.pairs.size()) {}

    // A queue pair that has room for a message with `payload` bytes to be copied, or null.
    [[nodiscard]] Connection::Pair* choose(Worker::Traffic traffic, size_t payload, RailMask rails = all) const;
    // Ends the chain with a message and posts it. Its payload is `first` and `second`, copied, and then `in_place`.
    Posted post(Connection::Pair& pair, Chain& chain, Header header, Bytes first = {}, Bytes second = {},
                Span in_place = {});
    // Whether the peer's card has all that was posted.
    [[nodiscard]] bool delivered() const { return std::ranges::all_of(last_, &Posted::completed); }

    Receipt receipt;
    [[nodiscard]] const Receipt& told() const { return told_; }

private:
    static constexpr RailMask all = UINT8_MAX;

    Worker& worker_;
    Connection& connection_;
    uint64_t key_;
    Link& link_;
    Receipt told_;
    std::vector<Posted> last_;  // by queue pair
};

}  // namespace comm::rdma
