#include "lib/job/status_endpoint.hpp"

#include <internal/status_endpoint.hpp>

#include "lib/base/system.hpp"
#include "lib/job/rank_status.hpp"
#include "lib/net/socket.hpp"

namespace comm {
namespace {

constexpr size_t most_status_clients = 16;
constexpr std::string_view survey_request = "survey";

Message message_of(std::string_view text) {
    const Bytes bytes = std::as_bytes(std::span(text));
    return {bytes.begin(), bytes.end()};
}

}  // namespace

// The random part keeps another user from taking the name first.
StatusEndpoint::StatusEndpoint(const PeerTable& job, int self, const Log& log) : job_(job), log_(log) {
    const std::string name = fmt::format("{}{}-{}-{}-{:x}", status_endpoint::prefix(), public_id(job), self,
                                         job.members.size(), random_number());
    listener_ = Descriptor::from([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
    if (listener_ && status_endpoint::at_name(bind, listener_.get(), name) && listen(listener_.get(), SOMAXCONN) == 0)
        return;
    log_(LogLevel::info, "comm-top cannot ask this rank: {}", system_error("listen on a Unix socket").what());
    listener_ = {};
}

void StatusEndpoint::watch(Poller& poller) const {
    for (const Client& client : clients_) client.connection.watch(poller);
    if (Clock::now() < paused_until_) return poller.wake_by(paused_until_);
    poller.watch(listener_.get(), POLLIN);
}

bool StatusEndpoint::serve(const Poller& poller, uint64_t serial) {
    bool asked = false;
    std::erase_if(clients_, [&](Client& client) {
        if (!client.connection.ready(poller)) return false;
        try {
            const std::optional<Message> request = client.connection.receive(survey_request.size());
            require_protocol(!request || *request == message_of(survey_request));
            if (!request || !client.connection.flushed()) return false;
            client.serial = serial;
            client.owed.assign(job_.members.size(), true);
            asked = true;
            return false;
        } catch (const std::exception&) {
            return true;
        }
    });
    if (poller.ready(listener_.get())) accept();
    return asked;
}

void StatusEndpoint::accept() {
    try {
        Connection connection(accept_from(listener_));
        if (!connection) return;
        if (!status_endpoint::own_process_at(connection.socket().get()))
            return log_(LogLevel::info, "refused another user's request for this job's status");
        if (clients_.size() == most_status_clients) clients_.pop_front();
        connection.send(message_of(json_of(job_)));
        clients_.push_back({std::move(connection)});
    } catch (const std::exception&) {
        paused_until_ = Clock::now() + 1s;  // for want of descriptors or memory
    }
}

void StatusEndpoint::deliver(uint64_t serial, size_t member, std::string_view json) {
    for (Client& client : clients_) {
        if (serial < client.serial || member >= client.owed.size() || !client.owed[member]) continue;
        client.owed[member] = false;
        client.connection.send(message_of(json));
    }
}

void StatusEndpoint::close() noexcept {
    listener_ = {};
    clients_.clear();
}

}  // namespace comm
