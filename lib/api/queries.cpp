#include <algorithm>

#include "lib/api/handles.hpp"

using namespace comm;

comm_status_t comm_async_error(comm_t comm) {
    return guarded([&] {
        if (communicator(comm).control().broken()) throw communicator(comm).engine().failure();
    });
}

comm_status_t comm_get_counters(comm_t comm, int peer, comm_counters_t* counters) {
    return guarded([&] {
        Communicator& asked = communicator(comm);
        checked_rank(asked, peer, "peer");
        comm_counters_t sum{};
        sum.size = required(counters, "counters").size;
        if (sum.size < sizeof sum.size)
            throw Error(COMM_ERR_ARGUMENT, "counters->size must be set to sizeof(comm_counters_t)");
        const auto add = [&sum](const Counters& part) {
            sum.bytes_sent += part.sent.get();
            sum.bytes_received += part.received.get();
            sum.bytes_copied += part.copied.get();
            sum.messages_sent += part.messages.get();
            sum.nanoseconds_stalled += part.nanoseconds_stalled.get();
        };
        asked.engine().catch_up();
        if (const gpu::StreamQueue* const queue = asked.stream_queue()) {
            if (const Counters* const by_lanes = queue->counters_of(peer)) add(*by_lanes);
        }
        for (const Lane lane : {Lane::collectives, Lane::messages}) {
            if (const Link* const link = asked.control().existing_link(lane, peer)) add(link->counters());
        }
        if (segment::Ring* const ring = asked.ring(); ring != nullptr && ring->has_peer(peer)) {
            add(ring->peer(peer).counters());
            add(ring->counters_of_all());
        }
        std::memcpy(counters, &sum, std::min(sum.size, sizeof sum));
    });
}

int comm_get_rank(comm_t comm) {
    return guarded_answer(-1, [&] { return any_communicator(comm).rank(); });
}

int comm_get_size(comm_t comm) {
    return guarded_answer(-1, [&] { return any_communicator(comm).size(); });
}

int comm_get_parent_rank(comm_t comm, int rank) {
    return guarded_answer(-1, [&] {
        const Communicator& asked = any_communicator(comm);
        if (asked.parent_ranks().empty())
            throw Error(COMM_ERR_ARGUMENT, "comm was not split, shrunk or grown from another");
        return asked.parent_ranks()[static_cast<size_t>(checked_rank(asked, rank, "rank"))];
    });
}

int64_t comm_get_parent_completed(comm_t comm) {
    return guarded_answer(int64_t{-1}, [&] {
        const std::optional<uint64_t> completed = any_communicator(comm).parent_completed();
        if (!completed) throw Error(COMM_ERR_ARGUMENT, "comm was not made by comm_shrink");
        return static_cast<int64_t>(*completed);
    });
}

const char* comm_get_host(comm_t comm, int rank) {
    return guarded_answer<const char*>(nullptr, [&] {
        const Communicator& asked = any_communicator(comm);
        return asked.info().process_of(checked_rank(asked, rank, "rank")).host_name.data();
    });
}

const char* comm_get_transport(comm_t comm, int peer) {
    return guarded_answer<const char*>(nullptr, [&] {
        Communicator& asked = communicator(comm);
        return asked.control().transport_to(checked_rank(asked, peer, "peer"));
    });
}

const char* comm_get_algorithm(comm_t comm) {
    return guarded_answer<const char*>(nullptr, [&] {
        Communicator& asked = any_communicator(comm);
        if (!asked.inherited()) asked.engine().catch_up();
        return asked.engine().collectives().algorithm();
    });
}
