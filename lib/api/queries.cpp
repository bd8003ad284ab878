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
        for (const Lane lane : {Lane::collectives, Lane::messages}) {
            Link* const link = asked.control().existing_link(lane, peer);
            if (link == nullptr) continue;
            sum.bytes_sent += link->counters().sent.get();
            sum.bytes_received += link->counters().received.get();
            sum.bytes_copied += link->counters().copied.get();
            sum.messages_sent += link->counters().messages.get();
            sum.nanoseconds_stalled += link->counters().nanoseconds_stalled.get();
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
            throw Error(COMM_ERR_ARGUMENT, "comm was neither split nor shrunk from another");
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
    return guarded_answer<const char*>(nullptr,
                                       [&] { return any_communicator(comm).engine().collectives().algorithm(); });
}
