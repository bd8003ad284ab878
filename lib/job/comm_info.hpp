#pragma once

#include "lib/job/job.hpp"

namespace comm {

// Who a communicator's ranks are, and how to send them control messages.
struct CommInfo {
    std::shared_ptr<Job> job;
    uint64_t id;
    int rank;
    std::vector<int> members;  // of the job, by rank
    Log log;
    std::string name = {};  // as messages give it; empty for a job's first communicator, if that has none

    [[nodiscard]] int size() const { return static_cast<int>(members.size()); }
    [[nodiscard]] int member_of(int peer) const { return members[static_cast<size_t>(peer)]; }
    [[nodiscard]] const ProcessInfo& process_of(int peer) const { return job->peer_table()[member_of(peer)]; }
    [[nodiscard]] bool is_local(int peer) const { return process_of(peer).host == process_of(rank).host; }
    // The size, if the member is none of its ranks.
    [[nodiscard]] int rank_of(int member) const {
        return static_cast<int>(std::ranges::find(members, member) - members.begin());
    }

    // "rank 1 (job rank 6)", or "rank 1" if the two are the same.
    [[nodiscard]] static std::string mention(int peer, int member) {
        return peer == member ? fmt::format("rank {}", peer) : fmt::format("rank {} (job rank {})", peer, member);
    }
    [[nodiscard]] std::string mention(int peer) const { return mention(peer, member_of(peer)); }
    // "rank 1 (job rank 6, node07, pid 4411)"
    [[nodiscard]] std::string describe(int peer) const {
        const std::string in_job = peer == member_of(peer) ? "" : fmt::format("job rank {}, ", member_of(peer));
        return fmt::format("rank {} ({}{}, pid {})", peer, in_job, process_of(peer).host_name.data(),
                           process_of(peer).pid);
    }
    // For a caller's eyes.
    [[nodiscard]] Error error(comm_status_t status, std::string_view text) const {
        return {status, "{}{}{}", name, name.empty() ? "" : ": ", text};
    }

    template <class Body>
    [[nodiscard]] ControlMessage message(Body&& body) const {
        return {id, static_cast<uint32_t>(rank), std::forward<Body>(body), job->init_has_returned()};
    }

    // Needs the job's lock.
    template <class Body>
    void send(int peer, Body&& body) const {
        job->send(member_of(peer), message(std::forward<Body>(body)));
    }
};

}  // namespace comm
