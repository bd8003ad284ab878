#pragma once

#include <ranges>

#include "lib/transport/rdma/protocol.hpp"
#include "lib/transport/rdma/queue_pair.hpp"

namespace comm::rdma {

// A job's queue pairs to one peer, which all channels to it share. It fails as a whole, and is never mended: its
// successor has the next generation.
struct Connection : std::enable_shared_from_this<Connection> {
    // One of this rank's ports, paired with one of the peer's. Both ends number them alike.
    struct Rail {
        size_t port;
        DeviceQueues* queues;
        uint64_t probe_address;  // at the peer
        uint32_t probe_key;
    };
    struct Pair {
        std::unique_ptr<QueuePair> queue;
        size_t rail;
        Connection* connection;

        // A rail joins in once its probe has been answered.
        [[nodiscard]] bool live() const { return queue->proven() && !queue->failure(); }
    };

    Connection(int peer, uint32_t number) : member(peer), generation(number) {}

    int member;
    uint32_t generation;
    // Once the nearest ports have not reached the peer, as on a fabric that joins only rails of one number.
    bool with_spares = false;
    // The most that it or an earlier one has paired, but for those with spares, which are not all meant to answer.
    size_t expected_rails = 0;
    // These two never change once it is probing. The first pair, of the first rail, takes no bulk data, so that
    // messages need not queue behind any. The others take messages when it cannot.
    std::vector<Rail> rails;
    std::vector<Pair> pairs;

    std::optional<Time> probing_since;
    Stopwatch::time_point last_ping;
    bool proven = false;  // on any rail
    std::optional<Error> failure;
    bool failed_here = false;  // so that the peer has yet to be told
    bool stopped = false;      // after a failure: all that arrived has been handed on, and no more will

    [[nodiscard]] bool unanswered() const {
        return failure && failure->status() == COMM_ERR_PEER_LOST && !rails.empty() && !proven;
    }
    [[nodiscard]] RailMask all_rails() const { return static_cast<RailMask>((1U << rails.size()) - 1); }
    // Those that are live or may yet be.
    [[nodiscard]] RailMask hopeful_rails() const {
        unsigned mask = 0;
        for (const Pair& pair : pairs | std::views::drop(1)) mask |= pair.queue->failure() ? 0 : 1U << pair.rail;
        return static_cast<RailMask>(mask);
    }
    [[nodiscard]] bool uses(size_t port) const { return std::ranges::count(rails, port, &Rail::port) > 0; }
};

}  // namespace comm::rdma
