#include "lib/job/control_mesh.hpp"

namespace comm {

constexpr size_t longest_control_message = 1 * mib;

// Reads the connections that are ready, and drops those that have ended.
std::vector<ControlMessage> ControlMesh::Peer::receive(const Poller& poller) {
    std::vector<ControlMessage> messages;
    std::erase_if(connections, [&](Connection& connection) {
        if (!connection.ready(poller)) return false;
        try {
            while (const auto bytes = connection.receive(longest_control_message)) messages.push_back(decode(*bytes));
            return false;
        } catch (const Error& error) {
            loss = {error.what(), false};
            return true;
        }
    });
    return messages;
}

void ControlMesh::connect(int member) {
    if (peers_.try_emplace(member).second) connector_.dial(member, Connector::control_key);
}

void ControlMesh::send(int member, const ControlMessage& message) {
    connect(member);
    Peer& peer = peers_[member];
    if (peer.connections.empty()) return peer.unsent.push_back(encode(message));
    peer.connections.front().send(encode(message));
}

bool ControlMesh::flushed(int member) const {
    const auto found = peers_.find(member);
    return found == peers_.end() ||
           (found->second.unsent.empty() && std::ranges::all_of(found->second.connections, &Connection::flushed));
}

void ControlMesh::watch(Poller& poller) const {
    for (const auto& [member, peer] : peers_) {
        for (const Connection& connection : peer.connections) connection.watch(poller);
    }
}

void ControlMesh::serve(const Poller& poller, const OnMessage& on_message, const OnLoss& on_loss) {
    while (std::optional<Connector::Result> result = connector_.take(Connector::control_key)) {
        Peer& peer = peers_[result->peer];
        if (result->connection) {
            peer.connections.push_back(std::move(result->connection));
            for (Message& message : std::exchange(peer.unsent, {})) peer.connections.front().send(std::move(message));
        } else {
            peer.loss = {result->failure, result->refused};
        }
    }
    for (auto next = peers_.begin(); next != peers_.end();) {
        const int member = next->first;
        Peer& peer = next++->second;
        for (ControlMessage& message : peer.receive(poller)) on_message(member, std::move(message));
        if (peer.connections.empty() && !connector_.connecting(member, Connector::control_key)) {
            on_loss(member, peers_.extract(member).mapped().loss);
        }
    }
}

void ControlMesh::close(Time deadline) noexcept {
    try {
        Peer all;
        for (auto& [member, peer] : peers_) all.connections.splice(all.connections.end(), peer.connections);
        for (const Connection& connection : all.connections) shutdown(connection.socket().get(), SHUT_WR);
        for (Poller poller; !all.connections.empty() && Clock::now() < deadline; poller.reset()) {
            poller.wake_by(deadline);
            for (const Connection& connection : all.connections) connection.watch(poller);
            poller.wait();
            all.receive(poller);
        }
    } catch (...) {  // NOLINT(bugprone-empty-catch): a process that cannot wait closes at once
    }
}

}  // namespace comm
