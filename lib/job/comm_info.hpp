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

    [[nodiscard]] int size() const { return static_cast<int>(members.size()); }
    [[nodiscard]] int member_of(int peer) const { return members[static_cast<size_t>(peer)]; }
    [[nodiscard]] const ProcessInfo& process_of(int peer) const { return job->peer_table()[member_of(peer)]; }
    [[nodiscard]] bool is_local(int peer) const { return process_of(peer).host == process_of(rank).host; }
    [[nodiscard]] std::string describe(int peer) const {
        return fmt::format("rank {} ({}, pid {})", peer, process_of(peer).host_name.data(), process_of(peer).pid);
    }
    [[nodiscard]] ControlMessage message(Content content) const {
        return {id, static_cast<uint32_t>(rank), std::move(content)};
    }

    // Needs the job's lock.
    void send(int peer, Content content) const { job->send(member_of(peer), message(std::move(content))); }
};

}  // namespace comm
