#pragma once

#include <list>

#include "lib/base/log.hpp"
#include "lib/job/peer_table.hpp"
#include "lib/net/connection.hpp"

namespace comm {

// The Unix socket at which this user's comm-top asks for a survey. Nothing that happens to it harms the job.
class StatusEndpoint {
public:
    // A process that may not listen goes without.
    StatusEndpoint(const PeerTable& job, int self, const Log& log);

    void watch(Poller& poller) const;
    // Says whether a client has asked. It is then owed the answers to survey `serial` or a later one.
    bool serve(const Poller& poller, uint64_t serial);
    void deliver(uint64_t serial, size_t member, std::string_view json);
    void close() noexcept;

private:
    struct Client {
        Connection connection;
        uint64_t serial = 0;
        std::vector<bool> owed = {};  // by member, so that one that does not read costs one survey's memory
    };

    void accept();

    const PeerTable& job_;
    const Log& log_;
    Descriptor listener_;
    Time paused_until_;
    std::list<Client> clients_;
};

}  // namespace comm
